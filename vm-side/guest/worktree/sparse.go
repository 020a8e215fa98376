package worktree

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// keepSparse adds to work the files that are missing only because the agent's sparse checkout leaves them out.
// They are as its git would check them out again.
func (c Collection) keepSparse(store git.Store, agent git.Repo, workspace *snapshot.Folder, work *runproto.Work) error {
	if !fsutil.Exists(c.Workspace + "/.git/info/sparse-checkout") {
		return nil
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
	head := cmp.Or(c.Manifest.Head, store.Format.EmptyTree())
	deleted, err := store.Changes(c.Manifest.Tree, work.Tree)
	uncommitted, uncommittedErr := store.Changes(head, c.Manifest.Tree)
	if err := cmp.Or(err, uncommittedErr); err != nil {
		return err
	}
	var kept []git.Entry
	for _, change := range deleted {
		if isLeftOut(change.Path) {
			kept = append(kept, change.Old())
		}
	}
	// Only these can differ from what was sent.
	var doubtful []string
	staged, _ := agent.IndexChanges(head) // as above
	doubt := func(e git.Entry) {
		if e.Mode != git.Absent && e.Mode != git.Submodule && isLeftOut(e.Path) && git.SafePath(e.Path, e.Mode) {
			doubtful = append(doubtful, e.Path)
		}
	}
	for _, change := range staged {
		doubt(change.Old())
	}
	for _, change := range uncommitted {
		doubt(change.New())
	}
	doubtful = slices.Compact(slices.Sorted(slices.Values(doubtful)))
	stored, err := storeCheckedOut(store, agent, doubtful)
	if err != nil { // which must not cost the other files
		work.LeftOut = append(work.LeftOut, doubtful[:min(len(doubtful), snapshot.MaxLeftOut)]...)
		work.Problem = strings.TrimSpace(fmt.Sprintf("the files outside the agent's sparse checkout cannot be read: %v\n%s", err, work.Problem))
	}
	work.Tree, err = store.EditTree(work.Tree, append(kept, stored...))
	return err
}

// storeCheckedOut stores what the agent's git makes of some entries of its index.
func storeCheckedOut(store git.Store, agent git.Repo, paths []string) ([]git.Entry, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	dir, err := os.MkdirTemp(store.Dir, "tmp-sparse-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	folder, err := snapshot.OpenFolder(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	if err := agent.Run(git.Terminated(paths, 0), nil, "checkout-index", "--ignore-skip-worktree-bits", "--prefix="+dir+"/", "-z", "--stdin"); err != nil {
		return nil, err
	}
	return folder.Store(store, paths)
}
