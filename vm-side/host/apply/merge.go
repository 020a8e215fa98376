package apply

import (
	"path"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
)

// merged is a change to the project, worked out and not yet made.
type merged struct {
	store.Transition
	moves     []git.Change
	conflicts []string
	// markable is set if the moves can be made in spite of the conflicts.
	markable bool
}

// merge saves the files that changes touch and has git merge the changes into
// them. The three trees hold those paths alone, so the result can touch no path
// that was not reviewed. Paths in overwrite take the change whatever they hold.
func (s *Target) merge(changes []git.Change, overwrite map[string]bool) (*merged, error) {
	touched := map[string]bool{}
	paths := make([]string, len(changes))
	for i, c := range changes {
		paths[i], touched[c.Path] = c.Path, true
	}
	ours, err := s.folder.Snapshot(s.store, slices.Values(paths))
	if err != nil {
		return nil, err
	}
	var before, after []git.Entry
	for _, c := range changes {
		before, after = append(before, c.Old()), append(after, c.New())
	}
	err = s.store.Walk(ours, func(e git.Entry, _ int64) error {
		if overwrite[e.Path] && e.Mode != git.Folder {
			before = append(before, e)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	base, err := s.store.TreeOf("", before)
	if err != nil {
		return nil, err
	}
	m := &merged{Transition: store.Transition{Before: ours}, markable: true}
	m.After, err = s.store.TreeOf("", after)
	if err == nil && ours != base {
		m.After, m.conflicts, err = s.mergeTrees(base, ours, m.After)
	}
	if err != nil {
		return nil, err
	}
	m.moves, err = s.store.Changes(m.Before, m.After)
	if err != nil {
		return nil, err
	}

	// For a file against a folder, git invents a name such as "x~yours".
	for i, name := range m.conflicts {
		if cut := strings.LastIndexByte(name, '~'); !touched[name] && cut > 0 {
			m.conflicts[i] = name[:cut]
		}
	}
	invented := slices.ContainsFunc(m.moves, func(c git.Change) bool { return !touched[c.Path] })
	if invented && len(m.conflicts) == 0 {
		m.conflicts = paths
	}
	blocked, err := s.obstacles(m.moves)
	m.markable = !invented && len(blocked) == 0
	m.conflicts = slices.Compact(slices.Sorted(slices.Values(append(m.conflicts, blocked...))))
	return m, err
}

// mergeTrees makes commits of the trees, since git 2.39 cannot be given a merge
// base. The branch names end up in the conflict markers.
func (s *Target) mergeTrees(base, ours, theirs string) (tree string, conflicts []string, err error) {
	parent, err := s.store.Output("commit-tree", "-m", "base", base)
	if err != nil {
		return "", nil, err
	}
	for name, side := range map[string]string{"yours": ours, "agent": theirs} {
		commit, err := s.store.Output("commit-tree", "-m", name, "-p", parent, side)
		if err == nil {
			err = s.store.SetBranch(name, commit)
		}
		if err != nil {
			return "", nil, err
		}
	}
	out, err := s.store.Output("merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", "yours", "agent")
	if err != nil && (!git.No(err) || out == "") {
		return "", nil, err
	}
	records := strings.Split(strings.TrimSuffix(out, "\x00"), "\x00")
	return records[0], records[1:], nil
}

// obstacles returns the paths that cannot be written because something that the
// moves do not remove is in the way: above them, or in a folder at their place.
func (s *Target) obstacles(moves []git.Change) ([]string, error) {
	leaving := map[string]bool{}
	for _, c := range moves {
		leaving[c.Path] = c.NewMode == git.Absent
	}
	var blocked []string
	for _, c := range moves {
		if c.OldMode != git.Absent {
			continue
		}
		free, err := s.becomesFree(c.Path, leaving)
		if err != nil {
			return nil, err
		}
		for dir := range fsutil.Parents(c.Path) {
			info, err := s.folder.Lstat(dir)
			if err != nil {
				return nil, err
			}
			free = free && (info.Mode == git.Folder || info.Mode == git.Absent || leaving[dir])
		}
		if !free {
			blocked = append(blocked, c.Path)
		}
	}
	return blocked, nil
}

// becomesFree reports whether no file will be left at or below name.
func (s *Target) becomesFree(name string, leaving map[string]bool) (bool, error) {
	info, err := s.folder.Lstat(name)
	if err != nil || info.Mode != git.Folder {
		return info.Mode == git.Absent || leaving[name], err
	}
	children, err := s.folder.Names(name)
	for _, child := range children {
		if ok, err := s.becomesFree(path.Join(name, child), leaving); !ok {
			return false, err
		}
	}
	return err == nil, err
}
