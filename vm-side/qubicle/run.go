package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

type runFlags struct {
	profile, from, image    string
	layer                   config.Layer
	timeout                 config.Duration
	clean, apply, noSandbox bool
}

func runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- CMD...",
		Short: "Run a command on a copy of the project and bring its work back",
		Long: `Send the project to a guest, run CMD there, and store its work as a run.
The project itself is not touched until you apply the run.

Ctrl-C stops the command and keeps its work. Where a full-screen program takes
Ctrl-C for itself, press Ctrl-] three times.

The exit status is the command's own, or: 124 time-out, 125 qubicle failed,
126 refused, 127 command not found, 128+N signal N.`,
		Example: `  qubicle run -- sh -c 'gofmt -w . && go test ./...'
  qubicle run --timeout 30m --apply -- make generate
  qubicle run --continue 3fa9 -- bash`,
		Args:        needsCommand,
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, argv []string) error {
			if !cmd.Flags().Changed("profile") {
				flags.profile = ""
			}
			return flags.run(argv)
		},
	}
	f := cmd.Flags()
	f.SetInterspersed(false)
	addProfileFlag(cmd, &flags.profile)
	f.Var(layerFlag{&flags.layer}, "layer", "the boundary: "+strings.Join(backend.Choices(), ", "))
	f.StringVar(&flags.image, "image", "", "run in a container of `IMAGE`: a local image, the path of a root folder, or \"devcontainer\"")
	f.BoolVar(&flags.noSandbox, "no-sandbox", false, "give the command root in its container or VM")
	f.Var(&flags.timeout, "timeout", "stop the command after this long, and keep its work")
	f.BoolVar(&flags.clean, "clean", false, "send HEAD, without uncommitted changes")
	f.BoolVar(&flags.apply, "apply", false, "apply the work if the command succeeds and nothing is held or noted")
	f.StringVar(&flags.from, "continue", "", "start from the files and commits of `RUN`, with its profile, layer, image and time-out")
	cmd.MarkFlagsMutuallyExclusive("clean", "continue")
	completeFlag(cmd, "layer", cobra.FixedCompletions(backend.Choices(), cobra.ShellCompDirectiveNoFileComp))
	completeFlag(cmd, "continue", completeRuns)
	return cmd
}

func needsCommand(cmd *cobra.Command, argv []string) error {
	if len(argv) == 0 || argv[0] == "" {
		return fmt.Errorf("no command was given: %s -- CMD", cmd.CommandPath())
	}
	return nil
}

func (f runFlags) run(argv []string) error {
	r := runner.Runner{Argv: argv, Clean: f.clean, NoSandbox: f.noSandbox, Console: terminal.Open(), Signals: terminal.CatchSignals()}
	ctx, release := terminal.UntilSignal(r.Signals)
	err := f.configure(ctx, &r)
	if err == nil {
		err = r.Prepare(ctx)
	}
	release()
	if err != nil {
		return err
	}
	defer r.Close()
	run, ended := r.Run(ctx)
	if run == nil {
		return ended
	}
	if ended != nil {
		terminal.Say("%v", ended)
	}
	status := failure.Status(ended, failure.Internal)

	ctx, release = terminal.UntilSignal(r.Signals)
	defer release()
	changed, err := summarize(ctx, run, f.apply && ended == nil)
	switch {
	case err != nil:
		return err
	case f.apply && changed && ended == nil:
		return applyRun(ctx, run, "", apply.Options{Caution: apply.RefuseNoted})
	case f.apply && changed:
		terminal.Say("nothing was applied, because the command did not succeed")
	}
	return failure.WithStatus(status, nil)
}

func (f runFlags) configure(ctx context.Context, r *runner.Runner) (err error) {
	r.Project, err = locate.ProjectToRun(ctx)
	if err == nil && f.from != "" {
		r.From, err = store.Find(f.from)
	}
	if err != nil {
		return err
	}
	if r.From != nil && string(r.From.Project) != r.Project.Root {
		return failure.Hint(fmt.Errorf("run %s belongs to another project", r.From.ID), "change to %s", r.From.Project)
	}
	return r.Configure(runner.Choices{Profile: f.profile, Layer: f.layer, Image: f.image, Timeout: f.timeout})
}
