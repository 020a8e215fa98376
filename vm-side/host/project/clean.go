package project

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/sandbox/trust"
)

// exportHead checks HEAD out in dir as the user's git would, with line-end conversion, LFS
// and submodules, because apply later compares the result with the files on disk.
func (p Project) exportHead(ctx context.Context, bundle *Bundle, dir string, selection Selection) error {
	if !bundle.Repository {
		return failure.Hint(errors.New("--clean sends HEAD, and this folder is no git repository"), "leave --clean out")
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	if bundle.Head != "" {
		var tally snapshot.Tally
		if err := p.export(ctx, bundle, bundle.Head, dir, &tally, selection.Limits); err != nil {
			return err
		}
	}
	return p.exportIncluded(ctx, bundle.Store, dir, selection)
}

// export checks commit out in dir. This runs the filter programs that the repository's
// configuration names.
func (p Project) export(ctx context.Context, bundle *Bundle, commit, dir string, tally *snapshot.Tally, limits runproto.Limits) error {
	if _, err := p.Settings(ctx); err != nil { // which checks where each setting comes from
		return err
	}
	repo := p.Repo(ctx)
	// In a partial clone some sizes are unknown. The listing of the export then checks the
	// limits.
	_ = repo.Walk(commit, func(e git.Entry, size int64) error {
		if e.Mode != git.Submodule && e.Mode != git.Folder && fsutil.Exists(filepath.Join(p.Root, e.Path)) {
			tally.Add(e.Path, size)
		}
		return nil
	})
	if err := tally.Check("the project", limits); err != nil {
		return err
	}
	index := filepath.Join(dir, ".git")
	defer os.Remove(index)
	repo = repo.InWorkTree(dir).WithIndex(index).Configured("core.splitIndex", "false")
	var submodules []git.Entry
	err := repo.Run(nil, nil, "read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
	if err == nil {
		err = repo.EachSubmodule(func(e git.Entry) { submodules = append(submodules, e) })
	}
	if err != nil {
		return err
	}
	for _, e := range submodules {
		submodule, err := Inner(filepath.Join(p.Root, e.Path))
		switch {
		case errors.Is(err, ErrNoRepository): // it is not checked out
			continue
		case errors.Is(err, trust.ErrPlanted):
			bundle.Warnings = append(bundle.Warnings, "a submodule is not sent, because "+err.Error())
			continue
		case err == nil:
			err = submodule.export(ctx, bundle, e.ID, filepath.Join(dir, e.Path), tally, limits)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// exportIncluded copies the files that the profile includes into an export.
func (p Project) exportIncluded(ctx context.Context, scratch git.Store, dir string, selection Selection) error {
	names := p.included(selection.Include)
	if len(names) == 0 {
		return nil
	}
	folder, err := snapshot.OpenFolder(p.Root)
	if err != nil {
		return err
	}
	defer folder.Close()
	found, err := snapshot.NewListing(folder, scratch, selection.Limits, ownRepositories(ctx))
	if err != nil {
		return err
	}
	defer found.Close()
	for _, name := range names {
		if err := found.AddAll(name); err != nil && !errors.Is(err, snapshot.ErrTooMany) {
			return err
		}
	}
	if err := found.Check("the project", selection.Limits); err != nil {
		return err
	}
	tree, err := found.Snapshot(scratch, nil)
	if err != nil {
		return err
	}
	return scratch.InWorkTree(dir).WithIndex(filepath.Join(scratch.Dir, "tmp-included")).Run(nil, nil, "read-tree", "--reset", "-u", tree)
}
