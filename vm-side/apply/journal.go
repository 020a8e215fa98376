package apply

import (
	"context"
	"errors"
	"fmt"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/vm-side/git"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/workspace"
)

// carryOut makes the moves and then records applied. The run's record is the
// journal: while it has a Pending transition, the next command rolls that back.
func (s *Site) carryOut(m *merged, restore []runs.Permission, applied *runs.Applied) error {
	var err error
	if m.Permissions, err = s.permissions(m.moves); err != nil {
		return err
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	// From here Ctrl-C waits: finishing is quicker than rolling back.
	s.store = s.run.Store(context.WithoutCancel(s.ctx))
	previous := s.run.Applied
	s.run.Pending = &m.Transition
	if err := s.run.Save(); err != nil {
		s.run.Pending = nil
		return fmt.Errorf("nothing was changed: %w", err)
	}
	if err = s.write(m.moves, restore); err == nil {
		s.run.Pending, s.run.Applied = nil, applied
		if err = s.run.Save(); err == nil {
			return nil
		}
		s.run.Pending, s.run.Applied = &m.Transition, previous
	}
	if rollErr := s.rollBack(); rollErr != nil {
		return errors.Join(err, rollErr)
	}
	return fmt.Errorf("nothing was changed: %w", err)
}

// permissions notes the modes that moves would lose.
func (s *Site) permissions(moves []git.Change) ([]runs.Permission, error) {
	var noted []runs.Permission
	seen := map[string]bool{}
	for _, c := range moves {
		const setID = 0o6000 // which a file loses when it is written
		if info, _ := s.folder.Lstat(c.Path); c.OldMode == c.NewMode && info.Stat.Mode&setID == 0 {
			continue
		}
		for name := range workspace.Lineage(c.Path) {
			if seen[name] {
				break
			}
			seen[name] = true
			info, err := s.folder.Lstat(name)
			if err != nil {
				return nil, err
			}
			if info.Mode == git.Folder {
				name += "/"
			} else if !info.Mode.Regular() {
				continue
			}
			noted = append(noted, runs.Permission{Path: exact.String(name), Mode: info.Stat.Mode & 0o7777})
		}
	}
	return noted, nil
}

// rollBack takes back a pending transition, however far it got. A file that is
// in neither state has been edited since, and stays.
func (s *Site) rollBack() error {
	pending := s.run.Pending
	if pending == nil {
		return nil
	}
	err := s.revert(pending)
	if err == nil {
		s.run.Pending = nil
		err = s.run.Save()
	}
	if err != nil {
		return failure.Hint(fmt.Errorf("an interrupted change by run %s could not be rolled back: %w", s.run.ID, err),
			"mend that, and the next qubicle command in the project tries again")
	}
	return nil
}

func (s *Site) revert(pending *runs.Transition) error {
	back, err := s.store.Changes(pending.After, pending.Before)
	if err != nil {
		return err
	}
	s.unstage(back)
	current, err := s.current(back)
	if err != nil {
		return err
	}
	var moves []git.Change
	for i, c := range back {
		if same(current[i], c.New()) || !same(current[i], c.Old()) && current[i].Mode != git.Absent {
			continue
		}
		c.OldMode, c.OldID = current[i].Mode, current[i].ID
		moves = append(moves, c)
	}
	w := s.newWriter(pending.Permissions)
	for _, c := range back { // folders made for files that never arrived
		if c.NewMode == git.Absent {
			w.prune(c.Path)
		}
	}
	return s.write(moves, pending.Permissions)
}

// current returns what is on disk at the paths of changes.
func (s *Site) current(changes []git.Change) ([]git.Entry, error) {
	entries := make([]git.Entry, len(changes))
	for i, c := range changes {
		entries[i].Path = c.Path
	}
	return entries, s.folder.Hash(s.store.Format, entries)
}

// same compares entries, of which an absent one has no ID to speak of.
func same(a, b git.Entry) bool { return a.Mode == b.Mode && (a.Mode == git.Absent || a.ID == b.ID) }
