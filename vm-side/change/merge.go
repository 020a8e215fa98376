package change

import (
	"cmp"
	"slices"
	"sync"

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
// that was not reviewed.
//
// Nothing of the folder's is saved until approve, which may be nil, has succeeded. A path that it
// returns gets the new version regardless of its current content.
func (e Editor) Merge(changes []git.Change, approve func() (overwrite map[string]bool, _ error)) (_ *Merged, err error) {
	touched := map[string]bool{}
	var before, after []git.Entry
	for _, c := range changes {
		touched[c.Path], before, after = true, append(before, c.Old()), append(after, c.New())
	}
	before = slices.DeleteFunc(before, func(entry git.Entry) bool { return entry.Mode == git.Absent })
	plain := sync.OnceValues(func() (*Merged, error) { return e.replace(before, after) })
	var overwrite map[string]bool
	if approve != nil {
		var writing sync.WaitGroup
		defer writing.Wait()
		writing.Go(func() { _, _ = plain() }) // it keeps its result
		overwrite, err = approve()
	}
	if err != nil {
		return nil, err
	}
	found, err := e.Folder.Store(e.Store, git.Paths(changes))
	if err != nil {
		return nil, err
	}
	m, err := plain()
	if err == nil && !slices.Equal(before, found) {
		m, err = e.mergeWith(found, m.Transition, overwrite)
	}
	if err != nil {
		return nil, err
	}
	invented := slices.ContainsFunc(m.Moves, func(c git.Change) bool { return !touched[c.Path] })
	if invented && len(m.Conflicts) == 0 {
		m.Conflicts = git.Paths(changes)
	}
	blocked, err := e.Folder.Obstacles(m.Moves)
	m.Markable = !invented && len(blocked) == 0
	m.Conflicts = slices.Compact(slices.Sorted(slices.Values(append(m.Conflicts, blocked...))))
	return m, err
}

// replace returns the change to a folder that has the entries before.
func (e Editor) replace(before, after []git.Entry) (_ *Merged, err error) {
	m := &Merged{}
	var writing errgroup.Group
	writing.Go(func() (err error) {
		m.Before, err = e.Store.TreeOf("", before)
		return err
	})
	m.After, err = e.Store.TreeOf("", after)
	if err := cmp.Or(writing.Wait(), err); err != nil {
		return nil, err
	}
	m.Moves, err = e.Store.Changes(m.Before, m.After)
	return m, err
}

// mergeWith returns what becomes of the change plain in a folder that has the entries found.
func (e Editor) mergeWith(found []git.Entry, plain Transition, overwrite map[string]bool) (*Merged, error) {
	yours, err := e.Store.TreeOf("", found)
	base, given := plain.Before, slices.DeleteFunc(found, func(entry git.Entry) bool { return !overwrite[entry.Path] })
	if err == nil && len(given) > 0 {
		base, err = e.Store.TreeOf(base, given)
	}
	if err != nil {
		return nil, err
	}
	merge, err := e.Store.MergeTrees(base, git.Side{Label: "yours", Tree: yours}, git.Side{Label: "agent", Tree: plain.After})
	if err != nil {
		return nil, err
	}
	m := &Merged{Transition: Transition{Before: yours, After: merge.Tree}, Conflicts: merge.Contested}
	m.Moves, err = e.Store.Changes(m.Before, m.After)
	return m, err
}
