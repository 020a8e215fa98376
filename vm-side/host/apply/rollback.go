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
		site, err := Open(ctx, run)
		if err != nil {
			return rolledBack, err
		}
		rolledBack = append(rolledBack, site.RolledBack...)
		site.Close()
	}
	return rolledBack, nil
}

// rollBackInterrupted needs the project's lock, which shows that no apply is under way.
func (s *Target) rollBackInterrupted() error {
	for _, run := range store.Interrupted() {
		if run.Project != s.run.Project {
			continue
		}
		other := *s
		other.run, other.store = run, run.Store(context.WithoutCancel(s.ctx)).Durable()
		if err := other.rollBack(); err != nil {
			return err
		}
		s.RolledBack = append(s.RolledBack, run.ID)
	}
	return nil
}

// rollback takes a pending transition out of the project, however far it got.
type rollback struct {
	*Target
	// untouched has the paths that are known to be as the user left them.
	untouched map[string]bool
	// conflicts hold both the transition's change and a later edit.
	conflicts []string
	// kept has the new names of files that could not be put back.
	kept []string
}

// rollBack returns an error unless the project is wholly free of the transition.
func (s *Target) rollBack() error {
	r := &rollback{Target: s, untouched: map[string]bool{}}
	var err error
	for range rollBackAttempts {
		err = r.attempt()
		if !errors.Is(err, errChanged) {
			break
		}
	}
	if err == nil {
		s.run.Journal = store.Journal{}
		err = s.run.Save()
	}
	if err != nil {
		err = failure.Hint(fmt.Errorf("an interrupted change by run %s could not be rolled back: %w", s.run.ID, s.run.Explain(s.ctx, err)),
			"fix that, and the next qubicle command in the project tries again")
	} else if len(r.conflicts) > 0 {
		err = failure.Hint(fmt.Errorf("an interrupted change by run %s was rolled back only in part.\n"+
			"You have edited these files since, and they still hold the run's change:%s", s.run.ID, list(r.conflicts)),
			"qubicle diff %s shows that change; take it out by hand, or keep it", s.run.ID)
	}
	if len(r.kept) > 0 {
		err = errors.Join(err, failure.Hint(
			fmt.Errorf("files were saved while run %s was changing them, and one version of each is now in:%s", s.run.ID, list(r.kept)),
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

// restoreDisplaced empties the temporary names of the write that was interrupted.
func (r *rollback) restoreDisplaced() error {
	swapping := r.run.Swapping
	if swapping == nil {
		return nil
	}
	changes, err := r.store.Changes(swapping.Before, swapping.After)
	if err != nil {
		return err
	}
	// The write may itself have been a rollback, whose files still need one.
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
			if err := r.run.Save(); err != nil { // the temporary names no longer hold displaced files
				return err
			}
			return r.write(m, r.run.Pending.Permissions)
		}
		r.conflicts = append(r.conflicts, m.conflicts...)
		before := len(back)
		back = slices.DeleteFunc(back, func(c git.Change) bool { return slices.Contains(m.conflicts, c.Path) })
		if len(back) == before { // git has named a path of its own making
			r.conflicts, back = append(r.conflicts, pathsOf(back)...), nil
		}
	}
	return nil
}
