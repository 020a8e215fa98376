package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/apply"
	"qubicle/vm-side/outing"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/terminal"
	"qubicle/vm-side/workspace"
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
	f.Var(&flags.layer, "layer", "the boundary: "+strings.Join(config.Layers(), ", "))
	f.StringVar(&flags.image, "image", "", "run in a container of `IMAGE`: a local image, the path of a root folder, or \"devcontainer\"")
	f.BoolVar(&flags.noSandbox, "no-sandbox", false, "give the command root in its container or VM")
	f.Var(&flags.timeout, "timeout", "stop the command after this long, and keep its work")
	f.BoolVar(&flags.clean, "clean", false, "send HEAD, without uncommitted changes")
	f.BoolVar(&flags.apply, "apply", false, "apply the work if the command succeeds and nothing is held or noted")
	f.StringVar(&flags.from, "continue", "", "start from the files and commits of `RUN`, with its profile, layer, image and time-out")
	cmd.MarkFlagsMutuallyExclusive("clean", "continue")
	completeFlag(cmd, "layer", cobra.FixedCompletions(config.Layers(), cobra.ShellCompDirectiveNoFileComp))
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
	o := outing.Outing{Argv: argv, Clean: f.clean, NoSandbox: f.noSandbox, Console: terminal.Open(), Signals: catchSignals()}
	ctx, release := untilSignal(o.Signals)
	err := f.configure(ctx, &o)
	if err == nil {
		err = o.Prepare(ctx)
	}
	release()
	if err != nil {
		return err
	}
	defer o.Close()
	run, ended := o.Go(ctx)
	if run == nil {
		return ended
	}
	if ended != nil {
		say("%v", ended)
	}
	status := failure.Status(ended, failure.Internal)

	ctx, release = untilSignal(o.Signals)
	defer release()
	changed, err := summarize(ctx, run, f.apply && ended == nil)
	switch {
	case err != nil:
		return err
	case f.apply && changed && ended == nil:
		return applyRun(ctx, run, "", apply.Options{Caution: apply.RefuseNoted})
	case f.apply && changed:
		say("nothing was applied, because the command did not succeed")
	}
	return failure.WithStatus(status, nil)
}

// openProjectToRun is openProject for a command that gives the project to a sandbox.
func openProjectToRun(ctx context.Context) (workspace.Project, error) {
	project, err := openProject(ctx)
	if err != nil {
		return project, err
	}
	return project, project.Check()
}

func (f runFlags) configure(ctx context.Context, o *outing.Outing) (err error) {
	o.Project, err = openProjectToRun(ctx)
	if err == nil && f.from != "" {
		o.From, err = runs.Find(f.from)
	}
	if err != nil {
		return err
	}
	if o.From != nil && string(o.From.Project) != o.Project.Root {
		return failure.Hint(fmt.Errorf("run %s belongs to another project", o.From.ID), "change to %s", o.From.Project)
	}
	return o.Configure(outing.Choices{Profile: f.profile, Layer: f.layer, Image: f.image, Timeout: f.timeout})
}
