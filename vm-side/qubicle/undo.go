package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/apply"
	"qubicle/vm-side/runs"
)

func undoCommand() *cobra.Command {
	return onRun(&cobra.Command{
		Use:   "undo [RUN]",
		Short: "Take an applied run out of the project again",
		Long: `Take an applied run out of the project again. Edits made since the apply survive.
After apply --branch, delete that branch if it has not moved.
RUN defaults to the one that was applied last.`,
		Example: "  qubicle undo\n  qubicle undo 3fa9",
	}, appliedAt, func(_ context.Context, run *runs.Run) error {
		ctx, release := untilSignal(catchSignals())
		defer release()
		site, err := apply.Open(ctx, run)
		if err != nil {
			return err
		}
		defer site.Close()
		sayRolledBack(site.RolledBack)
		was := listingOf(run)
		outcome, err := site.Undo()
		switch {
		case err != nil:
			return err
		case was.Applied:
			say("undid run %s: %s restored", run.ID, count(outcome.Files, "file"))
		default:
			say("undid run %s: the branch %s is deleted", run.ID, untrusted.Name(string(was.Branch)))
		}
		return nil
	})
}

func appliedAt(run *runs.Run) time.Time {
	if run.Applied == nil {
		return time.Time{}
	}
	return run.Applied.At
}
