package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/pathlist"
	"qubicle/vm-side/change"
	"qubicle/vm-side/host/store"
)

// editor changes the project, with the run's ledger as its journal. It ignores Ctrl-C, because
// finishing is quicker than rolling back.
func (t *Target) editor() (change.Editor, error) {
	objects, err := t.run.AppliedStore(context.WithoutCancel(t.ctx))
	return change.Editor{Folder: t.folder, Store: objects, Journal: &t.run.Journal, Save: t.run.SaveLedger}, err
}

// commit writes the merged changes to the project, makes the advance unless that is nil, and then has record
// change the run's joins. If the ledger still has a pending transition when the next command starts, that command rolls it back.
func (t *Target) commit(m *change.Merged, restore []change.Permission, advance *store.Advance, record func([]store.Join) []store.Join) error {
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	editor, err := t.editor()
	if err == nil {
		t.run.Changing, t.run.Advancing = exact.String(t.run.Folder), nil
		err = editor.Write(m, restore)
	}
	if err == nil && advance != nil {
		err = t.advance(advance, false)
	}
	if err == nil {
		unfinished := t.run.Ledger
		t.run.Journal, t.run.Advancing, t.run.Joins = change.Journal{}, nil, record(slices.Clone(t.run.Joins))
		err = t.run.SaveLedger()
		if err == nil {
			return nil
		}
		t.run.Ledger = unfinished
	}
	if errors.Is(err, change.ErrOpen) {
		err = failure.Hint(err, "close that program and try again; qubicle apply can also leave the file out with --exclude")
	}
	if rollErr := t.rollBack(); rollErr != nil {
		return errors.Join(err, rollErr)
	}
	return fmt.Errorf("nothing was changed: %w", err)
}

// Recover rolls back the interrupted applies in the projects at, above or below
// dir, or in every project if dir is empty. It waits for an apply that is under
// way, and returns the runs that it rolled back.
func Recover(ctx context.Context, dir string) (rolledBack []string, err error) {
	if dir != "" {
		if err := store.CheckRecoverable(dir); err != nil {
			return nil, err
		}
	}
	for _, run := range store.Interrupted() {
		run.Folder = run.ChangingFolder()
		if dir != "" && !fsutil.Overlap(dir, run.Folder) || !fsutil.Exists(run.Folder) {
			continue
		}
		target, err := Open(ctx, run)
		if err != nil {
			return rolledBack, err
		}
		rolledBack = append(rolledBack, target.RolledBack...)
		target.Close()
	}
	return rolledBack, nil
}

// rollBackInterrupted rolls back every interrupted apply in the project. The caller must
// hold the project's lock, which proves that none of them is still running.
func (t *Target) rollBackInterrupted() error {
	for _, run := range store.Interrupted() {
		if run.ChangingFolder() != t.run.Folder {
			continue
		}
		other := *t
		other.run = run
		if err := other.rollBack(); err != nil {
			return err
		}
		t.RolledBack = append(t.RolledBack, run.ID)
	}
	return nil
}

// rollBack reverts the run's pending transition. It returns an error if any part of the
// transition remains in the project.
func (t *Target) rollBack() error {
	var remains change.Remains
	editor, err := t.editor()
	if err == nil && t.run.Advancing != nil {
		err = t.advance(t.run.Advancing.Reversed(), true)
	}
	if err == nil {
		t.run.Advancing = nil
		remains, err = editor.RollBack()
	}
	if err != nil {
		err = failure.Hint(fmt.Errorf("an interrupted change by run %s could not be rolled back: %w", t.run.ID, t.run.Explain(t.ctx, err)),
			"fix that, and the next qubicle command in the project tries again")
	} else if len(remains.Conflicts) > 0 {
		err = failure.Hint(fmt.Errorf("an interrupted change by run %s was rolled back only in part.\n"+
			"You have edited these files since, and they still hold the run's change:%s", t.run.ID, pathlist.Of(remains.Conflicts)),
			"qubicle diff %s shows that change; take it out by hand, or keep it", t.run.ID)
	}
	if len(remains.Kept) > 0 {
		err = errors.Join(err, failure.Hint(
			fmt.Errorf("files were saved while run %s was changing them, and one version of each is now in:%s", t.run.ID, pathlist.Of(remains.Kept)),
			"compare each with the file that it is named after, then delete it"))
	}
	return err
}
