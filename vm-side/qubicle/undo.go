package main

import (
	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func undoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "undo [RUN]",
		Short: "Take an applied run out of the project again",
		Long: `Take an applied run out of the project again. Edits made since the apply survive.
After apply --branch, delete that branch if it has not moved.
RUN defaults to the one that was applied last.`,
		Example:           "  qubicle undo\n  qubicle undo 3fa9",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, args []string) error {
			run, err := find.Run(cmd.Context(), args, locate.AppliedAt)
			if err != nil {
				return err
			}
			return run.Holding(cmd.Context(), func() error { return undoRun(run) })
		},
	}
}

func undoRun(run *store.Run) error {
	ctx, release := terminal.UntilSignal(terminal.CatchSignals())
	defer release()
	target, err := apply.Open(ctx, run)
	if err != nil {
		return err
	}
	defer target.Close()
	locate.SayRolledBack(target.RolledBack, terminal.Say)
	was := report.ListingOf(run)
	outcome, err := target.Undo()
	switch {
	case err != nil:
		return err
	case was.Applied && run.InWorkingTree():
		terminal.Say("undid the last apply of run %s: %s restored; another undo takes back the one before", run.ID, report.Count(len(outcome.Files), "file"))
	case was.Applied:
		terminal.Say("undid run %s: %s restored", run.ID, report.Count(len(outcome.Files), "file"))
	default:
		terminal.Say("undid run %s: the branch %s is deleted", run.ID, untrusted.Name(string(was.Branch)))
	}
	return nil
}
