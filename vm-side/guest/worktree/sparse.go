package worktree

import (
	"cmp"
	"slices"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// keepSparse returns tree with the files that are missing only because the agent's sparse checkout leaves them out.
// They are as they were sent, or as in the agent's index if it has changed them there.
func (c Collection) keepSparse(store git.Store, agent git.Repo, workspace *snapshot.Folder, tree string) (string, error) {
	if !fsutil.Exists(c.Workspace + "/.git/info/sparse-checkout") {
		return tree, nil
	}
	listed, _ := agent.List(nil, "ls-files", "-z", "-t") // its repository may be broken
	slices.Sort(listed)
	isLeftOut := func(path string) bool {
		_, isMarked := slices.BinarySearch(listed, "S "+path)
		return isMarked && !slices.ContainsFunc(slices.Collect(fsutil.SelfAndParents(path)), func(name string) bool {
			info, _ := workspace.Lstat(name)
			return info.Mode != git.Absent && (info.Mode != git.Folder || name == path)
		})
	}
	deleted, err := store.Changes(c.Manifest.Tree, tree)
	if err != nil {
		return "", err
	}
	var kept []git.Entry
	for _, change := range deleted {
		if isLeftOut(change.Path) {
			kept = append(kept, change.Old())
		}
	}
	var ids []string
	staged, _ := agent.IndexChanges(cmp.Or(c.Manifest.Head, store.Format.EmptyTree())) // as above
	for _, change := range staged {
		if e := change.Old(); e.Mode != git.Submodule && isLeftOut(e.Path) && git.SafePath(e.Path, e.Mode) {
			kept, ids = append(kept, e), append(ids, e.ID)
		}
	}
	err = store.Borrowing(c.Workspace+"/.git/objects").Run(git.Terminated(ids, '\n'), nil, "pack-objects", "--quiet", "--non-empty", "--window=0", store.PackDir()+"/pack")
	if err != nil { // its repository is damaged, which must not cost the other files
		kept = kept[:len(kept)-len(ids)]
	}
	return store.EditTree(tree, kept)
}
