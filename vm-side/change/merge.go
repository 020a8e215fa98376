package change

import (
	"cmp"
	"slices"

	"golang.org/x/sync/errgroup"

	"qubicle/vm-side/git"
)

// Merged is a change to the folder that has been computed but not yet written.
type Merged struct {
	Transition
	Moves     []git.Change
	Conflicts []string
	// Markable is set if the conflicts can be written as conflict markers.
	Markable bool
}

// Merge saves the folder's versions of the files that changes touch, and runs a three-way
// merge on them. The three trees hold only those paths, so the result cannot touch a path
// that was not reviewed. A path in overwrite gets the new version regardless of its
// current content.
func (e Editor) Merge(changes []git.Change, overwrite map[string]bool) (*Merged, error) {
	touched := map[string]bool{}
	var before, after []git.Entry
	for _, c := range changes {
		touched[c.Path], before, after = true, append(before, c.Old()), append(after, c.New())
	}
	paths := git.Paths(changes)
	found, err := e.Folder.Store(e.Store, paths)
	if err != nil {
		return nil, err
	}
	for _, entry := range found {
		if overwrite[entry.Path] {
			before = append(before, entry)
		}
	}
	var trees [3]string
	var writing errgroup.Group
	for i, entries := range [][]git.Entry{before, found, after} {
		if i == 0 && slices.Equal(before, found) { // the user has changed none of them
			continue
		}
		writing.Go(func() (err error) {
			trees[i], err = e.Store.TreeOf("", entries)
			return err
		})
	}
	if err := writing.Wait(); err != nil {
		return nil, err
	}
	merge, err := e.Store.MergeTrees(cmp.Or(trees[0], trees[1]), git.Side{Label: "yours", Tree: trees[1]}, git.Side{Label: "agent", Tree: trees[2]})
	if err != nil {
		return nil, err
	}
	m := &Merged{Transition: Transition{Before: trees[1], After: merge.Tree}, Conflicts: merge.Contested}
	m.Moves, err = e.Store.Changes(m.Before, m.After)
	if err != nil {
		return nil, err
	}

	invented := slices.ContainsFunc(m.Moves, func(c git.Change) bool { return !touched[c.Path] })
	if invented && len(m.Conflicts) == 0 {
		m.Conflicts = paths
	}
	blocked, err := e.Folder.Obstacles(m.Moves)
	m.Markable = !invented && len(blocked) == 0
	m.Conflicts = slices.Compact(slices.Sorted(slices.Values(append(m.Conflicts, blocked...))))
	return m, err
}
