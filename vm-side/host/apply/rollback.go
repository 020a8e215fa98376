package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
)

// rollBackAttempts allows for a user who saves a file while it is being rolled back.
const rollBackAttempts = 3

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
		root := string(run.Project)
		if dir != "" && !fsutil.Overlap(dir, root) || !fsutil.Exists(root) {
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
		if run.Project != t.run.Project {
			continue
		}
		other := *t
		other.run, other.store = run, run.LastingStore(context.WithoutCancel(t.ctx)).Durable()
		if err := other.rollBack(); err != nil {
			return err
		}
		t.RolledBack = append(t.RolledBack, run.ID)
	}
	return nil
}

// rollback reverts a pending transition, however much of it was written.
type rollback struct {
	*Target
	// untouched has the paths that are known to be as the user left them.
	untouched map[string]bool
	// conflicts has the files that hold both the transition's change and a later edit.
	conflicts []string
	// kept has the new names of files that could not be put back.
	kept []string
}

// rollBack reverts the run's pending transition. It returns an error if any part of the
// transition remains in the project.
func (t *Target) rollBack() error {
	r := &rollback{Target: t, untouched: map[string]bool{}}
	var err error
	for range rollBackAttempts {
		err = r.attempt()
		if !errors.Is(err, errChanged) {
			break
		}
	}
	if err == nil {
		t.run.Journal = store.Journal{}
		err = t.run.SaveLedger()
	}
	if err != nil {
		err = failure.Hint(fmt.Errorf("an interrupted change by run %s could not be rolled back: %w", t.run.ID, t.run.Explain(t.ctx, err)),
			"fix that, and the next qubicle command in the project tries again")
	} else if len(r.conflicts) > 0 {
		err = failure.Hint(fmt.Errorf("an interrupted change by run %s was rolled back only in part.\n"+
			"You have edited these files since, and they still hold the run's change:%s", t.run.ID, list(r.conflicts)),
			"qubicle diff %s shows that change; take it out by hand, or keep it", t.run.ID)
	}
	if len(r.kept) > 0 {
		err = errors.Join(err, failure.Hint(
			fmt.Errorf("files were saved while run %s was changing them, and one version of each is now in:%s", t.run.ID, list(r.kept)),
			"compare each with the file that it is named after, then delete it"))
	}
	return err
}

func (r *rollback) attempt() error {
	if err := r.restoreDisplaced(); err != nil {
		return err
	}
	pending := r.run.Pending
	back, err := r.store.Changes(pending.After, pending.Before)
	if err != nil {
		return err
	}
	w := r.newWriter(pending.Permissions)
	for _, c := range back {
		for _, name := range w.temporaries(c.Path) {
			if err := w.remove(name, 0); err != nil {
				return cannot("remove", name, err)
			}
		}
	}
	if r.run.Staging {
		return nil
	}
	for _, c := range back { // folders made for files that never arrived
		if c.NewMode == git.Absent {
			w.prune(c.Path)
		}
	}
	back = slices.DeleteFunc(back, func(c git.Change) bool {
		now := w.entry(c.Path)
		deletedSince := now.Mode == git.Absent && c.OldMode != git.Absent
		neverDeleted := c.OldMode == git.Absent && now.Mode != git.Absent && now.Mode != git.Folder
		return r.untouched[c.Path] || same(now, c.New()) || deletedSince || neverDeleted
	})
	return r.mergeBack(back)
}

// restoreDisplaced restores or deletes the temporary files of the interrupted write.
func (r *rollback) restoreDisplaced() error {
	swapping := r.run.Swapping
	if swapping == nil {
		return nil
	}
	changes, err := r.store.Changes(swapping.Before, swapping.After)
	if err != nil {
		return err
	}
	// The interrupted write may itself have been a rollback. In that case the restored files
	// still hold the pending change, and must not count as untouched.
	isPending := swapping.Before == r.run.Pending.Before && swapping.After == r.run.Pending.After
	w := r.newWriter(nil)
	for _, c := range changes {
		for _, name := range w.temporaries(c.Path) {
			untouched, kept, err := w.putBack(name, c)
			if err != nil {
				return cannot("restore", c.Path, err)
			}
			if untouched && isPending {
				r.untouched[c.Path] = true
			}
			if kept != "" {
				r.kept = append(r.kept, kept)
			}
		}
	}
	r.run.Swapping = nil
	return nil
}

// mergeBack undoes changes as undo would, so that edits made since then survive.
func (r *rollback) mergeBack(back []git.Change) error {
	r.conflicts = nil
	for len(back) > 0 {
		m, err := r.merge(back, nil)
		if err != nil {
			return err
		}
		if len(m.conflicts) == 0 {
			if err := r.run.SaveLedger(); err != nil { // the temporary names no longer hold displaced files
				return err
			}
			return r.write(m, r.run.Pending.Permissions)
		}
		r.conflicts = append(r.conflicts, m.conflicts...)
		before := len(back)
		back = slices.DeleteFunc(back, func(c git.Change) bool { return slices.Contains(m.conflicts, c.Path) })
		if len(back) == before { // the conflict is at a name that git invented
			r.conflicts, back = append(r.conflicts, pathsOf(back)...), nil
		}
	}
	return nil
}
