package worktree

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// createSubmodules gives each submodule a repository of its own, with the user's commit checked out.
func (m checkout) createSubmodules(ctx context.Context, workspace string, packs []string) error {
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
		gitDir := root + "/.git"
		err := git.Init(gitDir, git.Format(m.Format), map[string]string{"HEAD": submodule.Commits[0] + "\n", "config": m.config()})
		if err == nil {
			err = sharePacks(workspace+"/.git/objects/pack", gitDir, packs)
		}
		if err == nil {
			err = git.WriteShallow(gitDir, submodule.Commits)
		}
		if err == nil {
			err = git.OpenStore(ctx, gitDir, git.Format(m.Format)).InWorkTree(root).Run(nil, nil, "read-tree", "HEAD")
		}
		if err == nil {
			err = activate(parents[slices.IndexFunc(parents, func(parent string) bool { return fsutil.Within(root, parent) })], root)
		}
		if err != nil {
			return err
		}
		parents = slices.Insert(parents, 0, root)
	}
	return nil
}

// activate makes git in parent count the submodule at root as initialised.
func activate(parent, root string) error {
	path := parent + "/.git/config"
	config, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(config, git.ConfigText([]string{"submodule.active", ":(literal)" + root[len(parent)+1:]})...), 0o666)
}
