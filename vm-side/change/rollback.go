package change

import (
	"errors"
	"slices"

	"qubicle/vm-side/git"
)

// rollBackAttempts allows for a user who saves a file while it is being rolled back.
const rollBackAttempts = 3

// Remains is what a rollback could not take back, because of edits made in the meantime.
type Remains struct {
	// Conflicts has the files that hold both the transition's change and a later edit.
	Conflicts []string
	// Kept has the new names of files that could not be put back.
	Kept []string
}

// rollback reverts a pending transition, however much of it was written.
type rollback struct {
	Editor
	Remains
	// untouched has the paths that are known to be as their owner left them.
	untouched map[string]bool
}

// RollBack reverts the Journal's pending transition, if it has one.
func (e Editor) RollBack() (_ Remains, err error) {
	if e.Journal.Pending == nil {
		return Remains{}, nil
	}
	r := &rollback{Editor: e, untouched: map[string]bool{}}
	for range rollBackAttempts {
		err = r.attempt()
		if !errors.Is(err, ErrChanged) {
			break
		}
	}
	if err == nil {
		*e.Journal = Journal{}
		err = e.Save()
	}
	return r.Remains, err
}

func (r *rollback) attempt() error {
	if err := r.restoreDisplaced(); err != nil {
		return err
	}
	pending := r.Journal.Pending
	back, err := r.Store.Changes(pending.After, pending.Before)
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
	if r.Journal.Staging {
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
	swapping := r.Journal.Swapping
	if swapping == nil {
		return nil
	}
	changes, err := r.Store.Changes(swapping.Before, swapping.After)
	if err != nil {
		return err
	}
	// The interrupted write may itself have been a rollback. In that case the restored files
	// still hold the pending change, and must not count as untouched.
	isPending := swapping.Before == r.Journal.Pending.Before && swapping.After == r.Journal.Pending.After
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
				r.Kept = append(r.Kept, kept)
			}
		}
	}
	r.Journal.Swapping = nil
	return nil
}

// mergeBack undoes changes as undo would, so that edits made since then survive.
func (r *rollback) mergeBack(back []git.Change) error {
	r.Conflicts = nil
	for len(back) > 0 {
		m, err := r.Merge(back, nil)
		if err != nil {
			return err
		}
		if len(m.Conflicts) == 0 {
			if err := r.Save(); err != nil { // the temporary names no longer hold displaced files
				return err
			}
			return r.write(m, r.Journal.Pending.Permissions)
		}
		r.Conflicts = append(r.Conflicts, m.Conflicts...)
		before := len(back)
		back = slices.DeleteFunc(back, func(c git.Change) bool { return slices.Contains(m.Conflicts, c.Path) })
		if len(back) == before { // the conflict is at a name that git invented
			r.Conflicts, back = append(r.Conflicts, git.Paths(back)...), nil
		}
	}
	return nil
}
