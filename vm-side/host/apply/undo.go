package apply

import (
	"errors"
	"fmt"
	"slices"

	"qubicle/internal/failure"
	"qubicle/internal/pathlist"
	"qubicle/vm-side/change"
	"qubicle/vm-side/host/store"
)

// Undo takes back the run's last apply, which must have been to its Folder. It keeps the edits that
// the user has made since.
func (t *Target) Undo() (Outcome, error) {
	join, round, _ := t.run.LastStep(t.run.Folder)
	switch {
	case round != nil:
		return t.unpublish(*round)
	case join == nil || string(join.Folder) != t.run.Folder:
		return Outcome{}, fmt.Errorf("run %s is not applied, so there is nothing to undo", t.run.ID)
	}
	if _, err := t.Objects(); err != nil {
		return Outcome{}, err
	}
	changes, err := t.store.Changes(join.Files.After, join.Files.Before)
	if err != nil {
		return Outcome{}, err
	}
	m, err := change.Editor{Folder: t.folder, Store: t.store}.Merge(changes, nil)
	if err != nil {
		return Outcome{}, err
	}
	if len(m.Conflicts) > 0 {
		return Outcome{}, failure.Hint(fmt.Errorf("your changes since the apply conflict with undoing it, so nothing was changed:%s", pathlist.Of(m.Conflicts)),
			"take those edits back, or move the files away, and try again")
	}
	if err := t.checkAdvance(join.Advance.Reversed()); err != nil {
		return Outcome{}, fmt.Errorf("nothing was changed, because %w", err)
	} else if err := errors.Join(t.run.Preserve(t.ctx, m.Transition, nil), t.restoreStaged(join.Advance)); err != nil {
		return Outcome{}, err
	}
	return Outcome{Files: m.Moves}, t.commit(m, join.Files.Permissions, join.Advance.Reversed(), func(joins []store.Join) []store.Join {
		joins[slices.IndexFunc(joins, func(j store.Join) bool { return j.ID == join.ID && j.At.Equal(join.At) })].Undone = true
		return joins
	})
}
