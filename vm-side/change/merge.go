package change

import (
	"slices"
	"strings"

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
	paths := make([]string, len(changes))
	for i, c := range changes {
		paths[i], touched[c.Path] = c.Path, true
	}
	ours, err := e.Folder.Snapshot(e.Store, slices.Values(paths))
	if err != nil {
		return nil, err
	}
	var before, after []git.Entry
	for _, c := range changes {
		before, after = append(before, c.Old()), append(after, c.New())
	}
	err = e.Store.Walk(ours, func(entry git.Entry, _ int64) error {
		if overwrite[entry.Path] && entry.Mode != git.Folder {
			before = append(before, entry)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	base, err := e.Store.TreeOf("", before)
	if err != nil {
		return nil, err
	}
	m := &Merged{Transition: Transition{Before: ours}, Markable: true}
	m.After, err = e.Store.TreeOf("", after)
	if err != nil {
		return nil, err
	}
	merge, err := e.Store.MergeTrees(base, git.Side{Label: "yours", Tree: ours}, git.Side{Label: "agent", Tree: m.After})
	if err != nil {
		return nil, err
	}
	m.After, m.Conflicts = merge.Tree, merge.Conflicts
	m.Moves, err = e.Store.Changes(m.Before, m.After)
	if err != nil {
		return nil, err
	}

	// When a file conflicts with a folder, git reports a new name such as "x~yours".
	for i, name := range m.Conflicts {
		if cut := strings.LastIndexByte(name, '~'); !touched[name] && cut > 0 {
			m.Conflicts[i] = name[:cut]
		}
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
