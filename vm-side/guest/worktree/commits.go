package worktree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/filters"
	"qubicle/vm-side/git/snapshot"
)

// newCommits is the part of a sync that changes the agent's repository. It is nil if there is none.
type newCommits struct {
	runproto.Sync
	repo, sent git.Repo
	gitDir     string
	// earlier is the user's side before the sync.
	earlier runproto.Manifest
	// indexLock is git's own lock, which we hold if HEAD is to move. It has the new index.
	indexLock string
}

// prepareCommits does all that the agent cannot see, and all that is likely to fail. close must follow.
func (c Collection) prepareCommits(ctx context.Context, s runproto.Sync, store git.Store, packs []string) (*newCommits, error) {
	gitDir := filepath.Join(c.Workspace, ".git")
	if !c.Manifest.Repository || !fsutil.Exists(gitDir+"/objects/pack") {
		return nil, nil
	}
	n := &newCommits{Sync: s, repo: git.UserAt(ctx, gitDir, c.Workspace), sent: store.Repo, gitDir: gitDir, earlier: c.Manifest}
	added := slices.DeleteFunc(slices.Clone(s.Users.Shallow), func(id string) bool { return slices.Contains(c.Manifest.Shallow, id) })
	if err := errors.Join(git.AddShallow(gitDir, added), sharePacks(store.PackDir(), gitDir, packs)); err != nil || s.Head == s.OldHead && s.Stopped == nil {
		return n, err
	}
	if git.IsStopped(gitDir) {
		return n, errors.New("the agent is in the middle of a merge or a rebase, and cannot take new commits until that has ended")
	}
	index := gitDir + "/index"
	held, err := os.OpenFile(index+".lock", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return n, staleError{errors.New("the agent's git is busy, or has left .git/index.lock behind")}
	} else if err != nil {
		return n, err
	}
	n.indexLock = held.Name()
	held.Close()
	if head, _ := n.repo.Output("rev-parse", "--quiet", "--verify", "HEAD"); head != s.OldHead {
		return n, errCommitting
	}
	if err := git.CopyIndex(index, n.indexLock); errors.Is(err, fs.ErrNotExist) { // before the first commit
		err = n.repo.WithIndex(index+".new").Run(nil, nil, "read-tree", "--empty", "--index-output="+n.indexLock)
		if err != nil {
			return n, err
		}
	} else if err != nil {
		return n, err
	}
	return n, n.repo.WithIndex(n.indexLock).UpdateIndex(n.entries())
}

var errCommitting = staleError{errors.New("the agent keeps committing")}

func (n *newCommits) entries() []string {
	if n.Stopped != nil {
		return n.Stopped.Index
	}
	return n.Index
}

func (n *newCommits) close() {
	if n != nil && n.indexLock != "" {
		_ = os.Remove(n.indexLock)
	}
}

// finish moves HEAD, unless the agent has, and then those of the user's refs that the agent has left alone.
func (n *newCommits) finish(ctx context.Context, workspace *snapshot.Folder) error {
	if n == nil {
		return nil
	}
	if err := filters.Extend(n.Users.Filters, n.repo, n.sent, n.gitDir); err != nil {
		return err
	}
	if n.indexLock != "" {
		if err := errors.Join(n.markAbsent(workspace), writeStopped(n.gitDir, n.Stopped)); err != nil {
			return err
		}
		refreshStopped(n.repo.WithIndex(n.indexLock), n.Stopped)
		if n.repo.Run(nil, nil, "update-ref", "-m", "qubicle sync", "HEAD", n.Head, n.OldHead) != nil {
			return errors.Join(errCommitting, os.RemoveAll(n.gitDir+"/MERGE_HEAD"))
		}
		if err := os.Rename(n.indexLock, n.gitDir+"/index"); err != nil {
			return err
		}
		n.indexLock = ""
	}
	n.moveShared()
	_ = checkout(n.Users).createSubmodules(ctx, workspace.Root, n.earlier.Submodules) // one that the agent has changed keeps its commit
	return nil
}

// markAbsent keeps git commit -a from taking back the files and submodule commits that the user has not checked out.
func (n *newCommits) markAbsent(workspace *snapshot.Folder) error {
	var absent []string
	for _, entry := range n.entries() {
		about, path, _ := strings.Cut(entry, "\t")
		if isSubmodule := strings.HasPrefix(about, string(git.Submodule)); (n.Users.Sparse || isSubmodule) && about[0] != '0' && strings.HasSuffix(about, " 0") {
			if info, _ := workspace.Lstat(path); info.Mode == git.Absent || isSubmodule && checkout(n.Users).isElsewhere(git.Entry{Path: path, ID: strings.Fields(about)[1]}) {
				absent = append(absent, path)
			}
		}
	}
	if len(absent) == 0 {
		return nil
	}
	return n.repo.WithIndex(n.indexLock).Run(git.Terminated(absent, 0), nil, "update-index", "--skip-worktree", "-z", "--stdin")
}

func (n *newCommits) moveShared() {
	moved := slices.DeleteFunc(slices.Clone(n.Users.Shared), func(ref runproto.Ref) bool { return slices.Contains(n.earlier.Shared, ref) })
	if len(moved) == 0 {
		return
	}
	checkedOut, _ := n.repo.Output("worktree", "list", "--porcelain")
	for _, ref := range moved {
		now, _ := n.repo.Output("rev-parse", "--quiet", "--verify", ref.Name)
		isUsers := slices.Contains(n.earlier.Shared, runproto.Ref{Name: ref.Name, ID: now}) || n.repo.IsAncestor(now, ref.ID)
		if isUsers && !strings.Contains(checkedOut+"\n", "\nbranch "+ref.Name+"\n") {
			_ = n.repo.Run(nil, nil, "update-ref", "-m", "qubicle sync", ref.Name, ref.ID, now) // the agent may have a ref in its way
		}
	}
}

// writeStopped gives a repository git's notes on a merge or a rebase.
func writeStopped(gitDir string, stopped *runproto.Stopped) (err error) {
	if stopped == nil {
		return nil
	}
	for _, file := range stopped.Files {
		path := filepath.Join(gitDir, string(file.Path))
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, file.Content, 0o666))
	}
	return err
}

// refreshStopped lets git abort a stopped merge at once. Its next git status would do the same.
func refreshStopped(repo git.Repo, stopped *runproto.Stopped) {
	if stopped != nil {
		_ = repo.Run(nil, nil, "update-index", "-q", "--unmerged", "--refresh")
	}
}
