package apply

import (
	"slices"
	"strings"

	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
)

// merged is a change to the project that has been computed but not yet written.
type merged struct {
	store.Transition
	moves     []git.Change
	conflicts []string
	// markable is set if the conflicts can be written as conflict markers.
	markable bool
}

// merge saves the user's versions of the files that changes touch, and runs a three-way
// merge on them. The three trees hold only those paths, so the result cannot touch a path
// that was not reviewed. A path in overwrite gets the new version regardless of its
// current content.
func (t *Target) merge(changes []git.Change, overwrite map[string]bool) (*merged, error) {
	touched := map[string]bool{}
	paths := make([]string, len(changes))
	for i, c := range changes {
		paths[i], touched[c.Path] = c.Path, true
	}
	ours, err := t.folder.Snapshot(t.store, slices.Values(paths))
	if err != nil {
		return nil, err
	}
	var before, after []git.Entry
	for _, c := range changes {
		before, after = append(before, c.Old()), append(after, c.New())
	}
	err = t.store.Walk(ours, func(e git.Entry, _ int64) error {
		if overwrite[e.Path] && e.Mode != git.Folder {
			before = append(before, e)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	base, err := t.store.TreeOf("", before)
	if err != nil {
		return nil, err
	}
	m := &merged{Transition: store.Transition{Before: ours}, markable: true}
	m.After, err = t.store.TreeOf("", after)
	if err == nil && ours != base {
		m.After, m.conflicts, err = t.mergeTrees(base, ours, m.After)
	}
	if err != nil {
		return nil, err
	}
	m.moves, err = t.store.Changes(m.Before, m.After)
	if err != nil {
		return nil, err
	}

	// When a file conflicts with a folder, git reports a new name such as "x~yours".
	for i, name := range m.conflicts {
		if cut := strings.LastIndexByte(name, '~'); !touched[name] && cut > 0 {
			m.conflicts[i] = name[:cut]
		}
	}
	invented := slices.ContainsFunc(m.moves, func(c git.Change) bool { return !touched[c.Path] })
	if invented && len(m.conflicts) == 0 {
		m.conflicts = paths
	}
	blocked, err := t.folder.Obstacles(m.moves)
	m.markable = !invented && len(blocked) == 0
	m.conflicts = slices.Compact(slices.Sorted(slices.Values(append(m.conflicts, blocked...))))
	return m, err
}

// mergeTrees merges three trees. It wraps them in commits, because git 2.39 has no option
// for a merge base. The branch names appear in the conflict markers.
func (t *Target) mergeTrees(base, ours, theirs string) (tree string, conflicts []string, err error) {
	parent, err := t.store.Output("commit-tree", "-m", "base", base)
	if err != nil {
		return "", nil, err
	}
	for name, side := range map[string]string{"yours": ours, "agent": theirs} {
		commit, err := t.store.Output("commit-tree", "-m", name, "-p", parent, side)
		if err == nil {
			err = t.store.SetBranch(name, commit)
		}
		if err != nil {
			return "", nil, err
		}
	}
	out, err := t.store.Output("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", "yours", "agent")
	if err != nil && (!git.No(err) || out == "") {
		return "", nil, err
	}
	records := strings.Split(strings.TrimSuffix(out, "\x00"), "\x00")
	return records[0], records[1:], nil
}
