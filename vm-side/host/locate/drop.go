package locate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
)

// RunsToDrop returns the runs and groups with these names. It includes damaged runs, so that the user
// can delete them.
func (f Finder) RunsToDrop(ctx context.Context, ids []string) ([]*store.Run, error) {
	store.Sweep()
	var named []*store.Run
	for _, id := range ids {
		found, err := store.FindSeveral(id)
		if len(found) == 0 {
			return nil, err
		}
		named = appendNew(named, slices.DeleteFunc(found, func(run *store.Run) bool {
			_, _, applied := run.LastStep("")
			isKept := run.Group.Name == id && !applied.IsZero()
			if isKept {
				f.Say("kept run %s, so that qubicle undo can take it back; qubicle drop %s drops it", run.Label(), run.ID)
			}
			return isKept
		}))
	}
	for _, run := range named {
		if run.Pending != nil {
			err := f.recoverAround(ctx, run.ChangingFolder())
			if err != nil && !errors.Is(err, store.ErrDamaged) {
				return nil, err
			}
			if run.Reload() == nil && run.Pending != nil {
				f.Say("warning: an interrupted change by run %s cannot be rolled back. %s", run.ID, store.HalfApplied(run.ChangingFolder()))
			}
		}
		if run.Trouble != "" && run.Selected == 0 && (live.Client{Run: run}).Abandon() == nil {
			if err := run.AwaitEnd(); err != nil {
				return nil, err
			}
		}
		if err := cmp.Or(checkWhole(run), run.CheckEnded()); err != nil {
			return nil, err
		}
	}
	return named, nil
}

// OldRuns returns the runs that ended longer ago than age.
func (f Finder) OldRuns(ctx context.Context, age time.Duration, everywhere bool) ([]*store.Run, error) {
	found, err := f.Runs(ctx, everywhere)
	return slices.DeleteFunc(found, func(run *store.Run) bool {
		return run.State == store.Running || run.Pending != nil || time.Since(run.Started) < age || time.Since(run.Ended) < age
	}), err
}

// Applied returns those of runs that have ended, and whose last state is wholly in the project or on a
// branch, with the runs that those continue.
func Applied(runs []*store.Run) []*store.Run {
	isApplied := func(run *store.Run) bool {
		if run.Result == nil || run.State == store.Running {
			return false
		} else if round := run.LastRound(); round != nil && round.Number == run.Result.Number && !round.Excludes {
			return true
		}
		join := run.LastJoin("")
		return join != nil && (join.To == run.Result.Tree || run.Result.Files == 0) && len(run.Result.Refs) == 0
	}
	return slices.DeleteFunc(runs, func(run *store.Run) bool {
		return !isApplied(run) && (run.Result == nil || !slices.ContainsFunc(run.Successors(), func(next *store.Run) bool {
			return isApplied(next) && len(run.Result.Refs) == 0 && next.ComesFrom(run.ID, run.Result.Number)
		}))
	})
}
