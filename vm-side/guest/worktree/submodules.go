package worktree

import (
	"cmp"
	"context"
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
		var err error
		if i := slices.IndexFunc(earlier, func(s runproto.Submodule) bool { return s.Path == submodule.Path }); !fsutil.Exists(root + "/.git") {
			parent := parents[slices.IndexFunc(parents, func(parent string) bool { return fsutil.Within(root, parent) })]
			err = errors.Join(git.Init(root+"/.git", git.Format(m.Format), map[string]string{"HEAD": "ref: refs/heads/none\n", "config": m.config()}), activate(parent, root))
			err = cmp.Or(err, m.moveSubmodule(ctx, workspace, submodule, ""))
		} else if i >= 0 && !submodule.Equal(earlier[i]) {
			err = m.moveSubmodule(ctx, workspace, submodule, earlier[i].Commits[0])
		}
		if err != nil {
			return err
		}
		parents = slices.Insert(parents, 0, root)
	}
	return nil
}

// moveSubmodule gives a submodule its commits, and moves its HEAD and index to the first unless the agent has left the commit old.
func (m checkout) moveSubmodule(ctx context.Context, workspace string, submodule runproto.Submodule, old string) error {
	root := filepath.Join(workspace, string(submodule.Path))
	packs, err := git.OpenStore(ctx, workspace+"/.git", git.Format(m.Format)).Packs()
	if err == nil {
		err = errors.Join(sharePacks(workspace+"/.git/objects/pack", root+"/.git", packs), git.AddShallow(root+"/.git", submodule.Commits))
	}
	repo := git.OpenStore(ctx, root+"/.git", git.Format(m.Format)).InWorkTree(root)
	if head, _ := repo.Output("rev-parse", "--quiet", "--verify", "HEAD"); err != nil || head != old {
		return err
	}
	return cmp.Or(repo.Run(nil, nil, "read-tree", submodule.Commits[0]), repo.Run(nil, nil, "update-ref", "--no-deref", "HEAD", submodule.Commits[0]))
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
