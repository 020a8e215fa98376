package main

import (
	"github.com/spf13/cobra"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
)

func resumeCommand() *cobra.Command {
	var spec live.Spec
	cmd := &cobra.Command{
		Use:   "resume [flags] [RUN] [-- CMD...]",
		Short: "Continue a run in a new guest, with its files, commits and conversation",
		Long: `Start a new run from the files, commits, settings and kept paths of RUN, or of
its checkpoint RUN@N. The new run takes over the name.

Without CMD, a known agent continues its last conversation, and any other
command starts again. With no terminal, a headless agent needs a message: see
qubicle send. Flags that widen or apply, such as --publish, --allow and
--apply, must be given again.
The exit statuses are those of qubicle run.`,
		Example:           "  qubicle resume --sync\n  qubicle resume -d login@12\n  qubicle resume login -- claude --continue -p 'now the tests'",
		Args:              runThenCommand,
		ValidArgsFunction: completeRuns,
		Annotations:       map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			named, argv := splitAtDash(cmd, args)
			from, err := find.Run(cmd.Context(), named, nil)
			if err != nil {
				return err
			}
			spec.Argv, spec.Sync = argv, spec.Sync || spec.Markers
			if err := spec.ResumeFrom(from, live.Caller{HasKeyboard: terminal.HasKeyboard(spec.Detach), HasInput: len(argv) == 0 && terminal.HasInput() && !terminal.HasEmptyInput()}); err != nil {
				return err
			}
			return startRun(cmd, spec)
		},
	}
	addRunFlags(cmd, &spec)
	cmd.Flags().BoolVar(&spec.Sync, "sync", false, "first merge your newer commits and edits, as qubicle sync does")
	cmd.Flags().BoolVar(&spec.Markers, "markers", false, "like --sync, and give conflicts to the agent")
	return cmd
}
