package main

import (
	"context"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func undoCommand() *cobra.Command {
	return onRun(&cobra.Command{
		Use:   "undo [RUN]",
		Short: "Take an applied run out of the project again",
		Long: `Take an applied run out of the project again. Edits made since the apply survive.
After apply --branch, delete that branch if it has not moved.
RUN defaults to the one that was applied last.`,
		Example: "  qubicle undo\n  qubicle undo 3fa9",
	}, locate.AppliedAt, func(_ context.Context, run *store.Run) error {
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		site, err := apply.Open(ctx, run)
		if err != nil {
			return err
		}
		defer site.Close()
		locate.SayRolledBack(site.RolledBack)
		was := report.ListingOf(run)
		outcome, err := site.Undo()
		switch {
		case err != nil:
			return err
		case was.Applied:
			terminal.Say("undid run %s: %s restored", run.ID, report.Count(outcome.Files, "file"))
		default:
			terminal.Say("undid run %s: the branch %s is deleted", run.ID, untrusted.Name(string(was.Branch)))
		}
		return nil
	})
}
