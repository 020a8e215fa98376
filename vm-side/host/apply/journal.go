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

// commit writes the merged changes to the project and then saves applied in the run's
// record. That record is also the journal: if it still has a Pending transition when the
// next command starts, that command rolls the transition back.
func (t *Target) commit(m *merged, restore []store.Permission, applied *store.Applied) error {
	var err error
	m.Permissions, err = t.permissions(m.moves)
	if err != nil {
		return err
	}
	if t.ctx.Err() != nil {
		return context.Cause(t.ctx)
	}
	// Ctrl-C is ignored from here on, because finishing is quicker than rolling back.
	t.store = t.run.LastingStore(context.WithoutCancel(t.ctx)).Durable()
	t.run.Journal = store.Journal{Pending: &m.Transition, Staging: true}
	if err := t.run.SaveLedger(); err != nil {
		t.run.Journal = store.Journal{}
		return fmt.Errorf("nothing was changed: %w", err)
	}
	err = t.write(m, restore)
	if err == nil {
		unfinished := t.run.Record
		t.run.Journal, t.run.Applied = store.Journal{}, applied
		err = t.run.SaveLedger()
		if err == nil {
			return nil
		}
		t.run.Record = unfinished
	}
	if rollErr := t.rollBack(); rollErr != nil {
		return errors.Join(err, rollErr)
	}
	return fmt.Errorf("nothing was changed: %w", err)
}

// permissions returns the current modes of the files and folders whose modes the moves
// would lose, so that an undo can restore them.
func (t *Target) permissions(moves []git.Change) ([]store.Permission, error) {
	var noted []store.Permission
	seen := map[string]bool{}
	for _, c := range moves {
		const setID = 0o6000 // which a file loses when it is written
		if info, _ := t.folder.Lstat(c.Path); c.OldMode == c.NewMode && info.Stat.Mode&setID == 0 {
			continue
		}
		for name := range fsutil.SelfAndParents(c.Path) {
			if seen[name] {
				break
			}
			seen[name] = true
			info, err := t.folder.Lstat(name)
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

// same reports whether two entries are equal. It ignores the IDs of absent entries.
func same(a, b git.Entry) bool { return a.Mode == b.Mode && (a.Mode == git.Absent || a.ID == b.ID) }
