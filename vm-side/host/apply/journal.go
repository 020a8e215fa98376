package apply

import (
	"context"
	"errors"
	"fmt"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
)

// commit makes the moves and then records applied. The run's record is the
// journal: while it has a Pending transition, the next command rolls that back.
func (s *Target) commit(m *merged, restore []store.Permission, applied *store.Applied) error {
	var err error
	m.Permissions, err = s.permissions(m.moves)
	if err != nil {
		return err
	}
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	// From here Ctrl-C waits: finishing is quicker than rolling back.
	s.store = s.run.Store(context.WithoutCancel(s.ctx)).Durable()
	s.run.Journal = store.Journal{Pending: &m.Transition, Staging: true}
	if err := s.run.Save(); err != nil {
		s.run.Journal = store.Journal{}
		return fmt.Errorf("nothing was changed: %w", err)
	}
	err = s.write(m, restore)
	if err == nil {
		unfinished := s.run.Record
		s.run.Journal, s.run.Applied = store.Journal{}, applied
		err = s.run.Save()
		if err == nil {
			return nil
		}
		s.run.Record = unfinished
	}
	if rollErr := s.rollBack(); rollErr != nil {
		return errors.Join(err, rollErr)
	}
	return fmt.Errorf("nothing was changed: %w", err)
}

// permissions notes the modes that moves would lose.
func (s *Target) permissions(moves []git.Change) ([]store.Permission, error) {
	var noted []store.Permission
	seen := map[string]bool{}
	for _, c := range moves {
		const setID = 0o6000 // which a file loses when it is written
		if info, _ := s.folder.Lstat(c.Path); c.OldMode == c.NewMode && info.Stat.Mode&setID == 0 {
			continue
		}
		for name := range fsutil.SelfAndParents(c.Path) {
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
			noted = append(noted, store.Permission{Path: exact.String(name), Mode: info.Stat.Mode & 0o7777})
		}
	}
	return noted, nil
}

// same compares entries, of which an absent one has no ID to speak of.
func same(a, b git.Entry) bool { return a.Mode == b.Mode && (a.Mode == git.Absent || a.ID == b.ID) }
