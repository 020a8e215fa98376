package apply

import (
	"fmt"

	"qubicle/internal/failure"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
)

// Project returns the run's project.
func (t *Target) Project() project.Project { return t.project }

// MergeIntoRun merges a newer snapshot of the user's files with the run's newest checkpoint.
// It returns the merged tree, and the changes that turn the checkpoint into it. It writes
// nothing to the project.
func (t *Target) MergeIntoRun(usersTree string) (tree string, changes []git.Change, err error) {
	t.store = t.run.Store(t.ctx)
	base, err := t.run.Base(t.ctx)
	if err != nil {
		return "", nil, err
	}
	tree, conflicts, err := t.mergeTrees(base, usersTree, t.run.Result.Tree)
	if err != nil {
		return "", nil, err
	}
	if len(conflicts) > 0 {
		return "", nil, failure.Hint(fmt.Errorf("your own changes conflict with run %s, so nothing was changed:%s", t.run.Label(), list(conflicts)),
			"qubicle apply %s --markers brings the conflict here; resolve it, and sync again", t.run.Label())
	}
	changes, err = t.store.Changes(t.run.Result.Tree, tree)
	return tree, changes, err
}
