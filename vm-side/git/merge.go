package git

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
)

// Side is one of the two trees of a merge. Its label appears in conflict markers.
type Side struct{ Label, Tree string }

// Merge is the outcome of a merge of trees.
type Merge struct {
	// Tree has conflict markers where a file can hold them, and otherwise the first side's version.
	Tree string
	// Conflicts has git's names, such as "x~LABEL" for a file x that conflicts with a folder. Contested has the plain ones.
	Conflicts, Contested []string
	// Stages has the versions of those paths, as update-index --index-info takes them.
	Stages []string
}

// MergeTrees merges two trees that have come from base.
func (s Store) MergeTrees(base string, first, second Side) (Merge, error) {
	switch {
	case base == first.Tree:
		return Merge{Tree: second.Tree}, nil
	case base == second.Tree || first.Tree == second.Tree:
		return Merge{Tree: first.Tree}, nil
	}
	// Git 2.39 merges only commits, and labels them by their branches. Those get a store of their own.
	dir, err := os.MkdirTemp(s.Dir, "tmp-merge-")
	if err != nil {
		return Merge{}, err
	}
	defer os.RemoveAll(dir)
	commits, err := CreateStore(s.ctx, dir, s.Format)
	if err != nil {
		return Merge{}, err
	}
	var script strings.Builder
	from := ""
	for _, side := range []Side{{"base", base}, first, second} {
		fmt.Fprintf(&script, "commit refs/heads/%s\ncommitter - <-> 0 +0000\ndata 0\n%sM %s %s \"\"\n\n", side.Label, from, Folder, side.Tree)
		from = "from refs/heads/base\n"
	}
	if _, err := commits.AlsoBorrowing(s.Repo).Borrowing(s.Objects()).Filter(script.String(), "fast-import", "--quiet"); err != nil {
		return Merge{}, err
	}
	out, err := s.With("GIT_DIR="+dir, "GIT_OBJECT_DIRECTORY="+s.Objects()).Borrowing(commits.Objects()).
		Output("merge-tree", "--write-tree", "-z", "--no-messages", first.Label, second.Label)
	if err != nil && (!No(err) || out == "") {
		return Merge{}, err
	}
	records := strings.Split(strings.TrimSuffix(out, "\x00"), "\x00")
	m := Merge{Tree: records[0], Stages: records[1:]}
	for _, record := range m.Stages {
		_, path, _ := strings.Cut(record, "\t")
		m.Conflicts = append(m.Conflicts, path)
	}
	m.Conflicts = slices.Compact(m.Conflicts)
	for _, path := range m.Conflicts {
		m.Contested = append(m.Contested, strings.TrimSuffix(strings.TrimSuffix(path, "~"+first.Label), "~"+second.Label))
	}
	return m, nil
}

// Shift makes in tree the change that leads from one tree to another. Where that conflicts, the
// path gets its version in winner.
func (s Store) Shift(tree, from, to, winner string) (string, error) {
	m, err := s.MergeTrees(from, Side{"old", tree}, Side{"new", to})
	if err != nil || len(m.Conflicts) == 0 {
		return m.Tree, err
	}
	return s.Take(m.Tree, winner, slices.Concat(m.Conflicts, m.Contested))
}

// Take returns tree with all that is at or below paths as it is in source.
func (s Store) Take(tree, source string, paths []string) (string, error) {
	paths = slices.Sorted(slices.Values(paths))
	var removed, added []Entry
	err := s.EachChange(nil, func(c Change) error {
		for name := range fsutil.SelfAndParents(c.Path) {
			if _, found := slices.BinarySearch(paths, name); found && c.NewMode == Absent {
				removed = append(removed, c.New())
			} else if found {
				added = append(added, c.New())
			}
		}
		return nil
	}, tree, source)
	if err != nil {
		return "", err
	}
	return s.EditTree(tree, append(removed, added...))
}

// Paths returns each changed path once, in order.
func Paths(changes []Change) []string {
	paths := make([]string, len(changes))
	for i, c := range changes {
		paths[i] = c.Path
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// IsAncestor reports whether the commit older is newer itself, or leads to it. No commit leads to any.
func (r Repo) IsAncestor(older, newer string) bool {
	return older == "" || older == newer || newer != "" && r.Run(nil, nil, "merge-base", "--is-ancestor", older, newer) == nil
}

// Excluding returns the arguments that make git leave out all that ids lead to. It skips empty ones.
func Excluding(ids ...string) (args []string) {
	for _, id := range ids {
		if id != "" {
			args = append(args, "^"+id)
		}
	}
	return args
}

// StoppedMarks are the entries of a git folder that show a stopped merge, rebase, cherry-pick or revert.
var StoppedMarks = []string{"MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply", "sequencer"}

// IsStopped reports whether the repository at gitDir has one of the StoppedMarks.
func IsStopped(gitDir string) bool {
	return slices.ContainsFunc(StoppedMarks, func(name string) bool { return fsutil.Exists(gitDir + "/" + name) })
}
