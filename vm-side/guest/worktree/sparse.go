package worktree

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// keepSparse adds to work the files that are missing only because the agent's sparse checkout leaves them out.
// They are as they were sent, or as in the agent's index if it has staged or committed a change to them.
func (c Collection) keepSparse(ctx context.Context, store git.Store, agent git.Repo, workspace *snapshot.Folder, work *runproto.Work) error {
	if !fsutil.Exists(c.Workspace + "/.git/info/sparse-checkout") {
		return nil
	}
	deleted, err := store.Changes(c.Manifest.Tree, work.Tree)
	if err != nil {
		return err
	}
	isChanged := c.changedInGit(store, agent)
	isLeftOut := map[string]bool{}
	var changed, entries []string
	listed, _ := agent.List(nil, "ls-files", "-z", "-t", "--stage") // its repository may be broken
	for _, record := range listed {
		tag, entry, _ := strings.Cut(record, " ")
		e, err := git.ParseIndexEntry(entry)
		if err != nil || e.Mode == git.Submodule || !git.SafePath(e.Path, e.Mode) {
			continue
		}
		isLeftOut[e.Path] = tag == "S" && isFree(workspace, e.Path)
		if isLeftOut[e.Path] && isChanged[e.Path] {
			changed, entries = append(changed, e.Path), append(entries, entry)
		} else if path.Base(e.Path) == ".gitattributes" {
			entries = append(entries, entry)
		}
	}
	var kept []git.Entry
	for _, change := range deleted {
		if isLeftOut[change.Path] {
			kept = append(kept, change.Old())
		}
	}
	stored, err := c.storeCheckedOut(ctx, store, entries, changed)
	if err != nil { // which must not cost the other files
		work.LeftOut = append(work.LeftOut, changed[:min(len(changed), snapshot.MaxLeftOut)]...)
		work.Problem = strings.TrimSpace(fmt.Sprintf("the files outside the agent's sparse checkout cannot be read: %v\n%s", err, work.Problem))
	}
	work.Tree, err = store.EditTree(work.Tree, append(kept, stored...))
	return err
}

// isFree reports whether nothing is at name, and nothing but folders on the way.
func isFree(workspace *snapshot.Folder, name string) bool {
	for step := range fsutil.SelfAndParents(name) {
		if info, _ := workspace.Lstat(step); info.Mode != git.Absent && (info.Mode != git.Folder || step == name) {
			return false
		}
	}
	return true
}

// changedInGit returns the paths that the agent's index or its new commits change, as far as its repository can tell.
func (c Collection) changedInGit(store git.Store, agent git.Repo) map[string]bool {
	isChanged := map[string]bool{}
	staged, _ := agent.IndexChanges(cmp.Or(c.Manifest.Head, store.Format.EmptyTree()))
	for _, change := range staged {
		isChanged[change.Path] = true
	}
	commits, _ := agent.NewCommits(c.Manifest.Commits(), []string{"HEAD"}, -1)
	_ = agent.EachChange(git.Terminated(commits, '\n'), func(change git.Change) error {
		isChanged[change.Path] = true
		return nil
	}, "--stdin")
	return isChanged
}

// storeCheckedOut stores what git makes of some paths of an index with these entries. It runs none of the agent's filters.
func (c Collection) storeCheckedOut(ctx context.Context, store git.Store, entries, paths []string) ([]git.Entry, error) {
	if len(paths) == 0 {
		return nil, nil
	}
	dir, err := os.MkdirTemp(store.Dir, "tmp-sparse-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	repo := git.OpenStore(ctx, dir+"/.git", store.Format).InWorkTree(dir).Borrowing(c.Workspace + "/.git/objects")
	err = git.Init(dir+"/.git", store.Format, map[string]string{"HEAD": "ref: refs/heads/none\n", "config": git.ConfigText(c.Manifest.Settings)})
	if err == nil {
		err = repo.UpdateIndex(entries)
	}
	if err == nil {
		err = repo.Run(git.Terminated(paths, 0), nil, "checkout-index", "-z", "--stdin")
	}
	if err != nil {
		return nil, err
	}
	folder, err := snapshot.OpenFolder(dir)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return folder.Store(store, paths)
}
