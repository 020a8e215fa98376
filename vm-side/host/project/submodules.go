package project

import (
	"context"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// packSubmodules adds to the bundle, without their history, the commits of the submodules that commit
// records and that the user has checked out. The project lies at prefix in the workspace. A
// submodule whose commits cannot be read is sent as plain files. The store already has those in packed.
func (p Project) packSubmodules(ctx context.Context, bundle *Bundle, prefix, commit string, clean bool, packed []runproto.Submodule) error {
	if !fsutil.Exists(filepath.Join(p.Root, ".gitmodules")) {
		return nil
	}
	var recorded []git.Entry
	_ = p.Repo(ctx).EachEntry(commit, func(e git.Entry) {
		if e.Mode == git.Submodule {
			recorded = append(recorded, e)
		}
	})
	for _, e := range recorded {
		root := filepath.Join(p.Root, e.Path)
		inner, err := Inner(root)
		if err != nil || fsutil.Real(root) != root {
			continue
		}
		commits := []string{inner.commitOf(ctx, e.ID)}
		if !clean {
			commits = slices.Compact(append([]string{inner.commitOf(ctx, "HEAD")}, commits...))
		}
		commits = slices.DeleteFunc(commits, func(id string) bool { return !bundle.Store.Format.IsID(id) })
		submodule := runproto.Submodule{Path: exact.String(prefix + e.Path), Commits: commits}
		if len(commits) == 0 || !slices.ContainsFunc(packed, submodule.Equal) && inner.packAlone(bundle.Store, commits) != nil {
			continue
		}
		bundle.Submodules = append(bundle.Submodules, submodule)
		if err := inner.packSubmodules(ctx, bundle, prefix+e.Path+"/", commits[0], clean, packed); err != nil {
			return err
		}
	}
	return nil
}

// packAlone adds commits to store without their parents. Others may be reading the store's own boundary.
func (p Project) packAlone(store git.Store, commits []string) error {
	objects, _, err := p.objects()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp(store.Dir, "tmp-shallow-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	return packObjects(store, dir, objects, commits, commits)
}
