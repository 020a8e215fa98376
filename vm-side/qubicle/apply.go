package main

import (
	"context"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func applyCommand() *cobra.Command {
	var branch string
	var risky bool
	options := apply.Options{Caution: apply.RefuseHeld}
	cmd := &cobra.Command{
		Use:   "apply [RUN]",
		Short: "Merge a run's changes into the project",
		Long: `Merge a run's changes into the working tree: all of them or none. Your own
edits since the run began survive. The index and HEAD stay as they are.

A live run, or a checkpoint RUN@N, is applied in part: a later apply adds the rest.

The exit status is 126 if a held change stops it, and 1 for a conflict.`,
		Example: "  qubicle apply\n  qubicle apply --exclude build/ --exclude .envrc\n  qubicle apply 3fa9 --branch agent/fix-login",
	}
	f := cmd.Flags()
	f.BoolVar(&risky, "accept-risky", false, "apply held changes too")
	f.StringVar(&branch, "branch", "", "store the agent's commits on the new branch `NAME` instead")
	f.StringArrayVar(&options.Exclude, "exclude", nil, "leave out the file or folder `PATH`; may be repeated")
	f.BoolVar(&options.Markers, "markers", false, "write conflict markers instead of refusing a conflict")
	cmd.MarkFlagsMutuallyExclusive("branch", "markers")
	return onSnapshot(cmd, func(_ context.Context, run *store.Run, fresh bool) error {
		if err := report.CheckShown(run, fresh, terminal.Say); err != nil {
			return err
		}
		if risky {
			options.Caution = apply.AcceptRisky
		}
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		err := report.Apply(ctx, run, branch, options, terminal.Say)
		if err == nil && run.Shown() != 0 {
			err = run.SetShown(0)
		}
		return err
	})
}
