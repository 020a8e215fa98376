package worktree

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// createSubmodules gives each submodule a repository of its own, with the user's commit checked out.
// After a sync, earlier has those that were sent before.
func (m checkout) createSubmodules(ctx context.Context, workspace string, earlier []runproto.Submodule) error {
	folder, err := snapshot.OpenFolder(workspace)
	if err != nil {
		return err
	}
	defer folder.Close()
	parents := []string{workspace}
	for _, submodule := range m.Submodules {
		if info, _ := folder.Lstat(string(submodule.Path)); info.Mode != git.Folder { // an earlier run may have left a link
			continue
		}
		root := filepath.Join(workspace, string(submodule.Path))
		parent := parents[slices.IndexFunc(parents, func(parent string) bool { return fsutil.Within(root, parent) })]
		var err error
		switch i := slices.IndexFunc(earlier, func(s runproto.Submodule) bool { return s.Path == submodule.Path }); {
		case i < 0 && !fsutil.Exists(root+"/.git"):
			err = errors.Join(git.Init(root+"/.git", git.Format(m.Format), map[string]string{"HEAD": "ref: refs/heads/none\n", "config": m.config()}), activate(parent, root))
			if err == nil {
				err = m.moveSubmodule(ctx, workspace, submodule, "")
			}
		case i >= 0 && !submodule.Equal(earlier[i]) && isOnCommit(root, earlier[i].Commits[0]):
			err = m.moveSubmodule(ctx, workspace, submodule, earlier[i].Commits[0])
			if err == nil && len(submodule.Commits) == 1 { // the user's parent now records that commit
				_ = git.UserAt(ctx, parent+"/.git", parent).Run(nil, nil, "update-index", "--no-skip-worktree", "--", root[len(parent)+1:]) // the agent may have removed it
			}
		}
		if err != nil {
			return err
		}
		parents = slices.Insert(parents, 0, root)
	}
	return nil
}

// isOnCommit reports whether the submodule at root still has its repository, with HEAD on no branch and at commit.
func isOnCommit(root, commit string) bool {
	head, _ := os.ReadFile(git.DirOf(root) + "/HEAD") // the agent may have removed it
	return string(head) == commit+"\n"
}

// isElsewhere reports whether the user has checked out another commit of a submodule than its entry names.
// Git must skip that entry, or the agent's next commit would take the other in.
func (m checkout) isElsewhere(e git.Entry) bool {
	return slices.ContainsFunc(m.Submodules, func(s runproto.Submodule) bool { return string(s.Path) == e.Path && s.Commits[0] != e.ID })
}

// setGoneAside moves the git folders of the submodules that the user no longer has into that of the workspace.
func (m checkout) setGoneAside(workspace string, earlier []runproto.Submodule) (putBack func()) {
	moved := map[string]string{}
	for _, submodule := range earlier {
		root, aside := filepath.Join(workspace, string(submodule.Path)), workspace+"/.git/removed-submodule-"+rand.Text()
		isGone := !slices.ContainsFunc(m.Submodules, func(s runproto.Submodule) bool { return s.Path == submodule.Path })
		if isGone && isOnCommit(root, submodule.Commits[0]) && os.Rename(root+"/.git", aside) == nil {
			moved[aside] = root + "/.git"
			_ = os.Remove(root) // if it has files, the sync does that
		}
	}
	return func() {
		for aside, gitDir := range moved {
			_ = errors.Join(os.MkdirAll(filepath.Dir(gitDir), 0o777), os.Rename(aside, gitDir)) // its files stay either way
		}
	}
}

// moveSubmodule gives a submodule its commits, and moves its HEAD and index from old to the first.
func (m checkout) moveSubmodule(ctx context.Context, workspace string, submodule runproto.Submodule, old string) error {
	root, objects := filepath.Join(workspace, string(submodule.Path)), filepath.Join(workspace, runproto.SubmoduleObjects)
	gitDir := git.DirOf(root)
	lent, _ := git.PacksIn(objects + "/pack") // only an overlay has them, where a link would copy a whole pack
	packs, err := git.OpenStore(ctx, workspace+"/.git", git.Format(m.Format)).Packs()
	if err == nil {
		packs = slices.DeleteFunc(packs, func(pack string) bool { return slices.Contains(lent, pack) })
		err = errors.Join(sharePacks(workspace+"/.git/objects/pack", gitDir, packs), git.AddShallow(gitDir, submodule.Commits))
	}
	store := git.OpenStore(ctx, gitDir, git.Format(m.Format))
	repo := store.InWorkTree(root)
	if len(lent) > 0 {
		repo = repo.Borrowing(objects)
	}
	if err == nil {
		err = repo.Run(nil, nil, "read-tree", "-m", "-i", cmp.Or(old, git.Format(m.Format).EmptyTree()), submodule.Commits[0])
	}
	if err == nil {
		err = repo.Run(nil, nil, "update-ref", "--no-deref", "HEAD", submodule.Commits[0])
	}
	if err != nil || len(lent) == 0 || old != "" {
		return err
	}
	return store.SetAlternates(filepath.Join(runproto.Workspace, runproto.SubmoduleObjects)) // as the command finds them
}

// activate makes git in parent count the submodule at root as initialised.
func activate(parent, root string) error {
	path := git.DirOf(parent) + "/config"
	config, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(config, git.ConfigText([]string{"submodule.active", ":(literal)" + root[len(parent)+1:]})...), 0o666)
}
