package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/trust"
)

// historyCommits gives git log something to say without sending years.
const historyCommits = 50

// packHistory puts the recent history of HEAD into the parcel. Where that is
// incomplete, as in a partial clone, or past the size limit, HEAD goes alone.
func (p Project) packHistory(ctx context.Context, parcel *Parcel, limits Limits) error {
	if parcel.Head == "" {
		return nil
	}
	objects, err := p.GitPath(ctx, "objects")
	if err != nil {
		return err
	}
	cut, err := os.ReadFile(filepath.Join(filepath.Dir(objects), "shallow"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	parcel.Shallow, err = boundary(parcel.Store, objects, parcel.Head, strings.Fields(string(cut)))
	if err == nil {
		err = packObjects(parcel.Store, objects, parcel.Shallow, []string{parcel.Head})
	}
	if err == nil && parcel.Size() <= limits.Size {
		return nil
	}
	if err := errors.Join(ctx.Err(), os.RemoveAll(parcel.Store.PackDir()), os.Mkdir(parcel.Store.PackDir(), 0o777)); err != nil {
		return err
	}
	parcel.Shallow = []string{parcel.Head}
	return packObjects(parcel.Store, objects, parcel.Shallow, []string{parcel.Head})
}

// boundary returns the commits at which the history that we send stops: the
// parents of the newest commits, and those where the user's own history stops.
func boundary(store git.Store, objects, head string, cut []string) ([]string, error) {
	if err := WriteShallow(store.Dir, cut); err != nil {
		return nil, err
	}
	listing, err := store.Borrowing(objects).Output("rev-list", "--parents", fmt.Sprintf("--max-count=%d", historyCommits), head)
	if err != nil {
		return nil, err
	}
	newest := map[string]bool{}
	for line := range strings.Lines(listing) {
		newest[strings.Fields(line)[0]] = true
	}
	shallow := slices.DeleteFunc(strings.Fields(listing), func(id string) bool { return newest[id] && !slices.Contains(cut, id) })
	slices.Sort(shallow)
	return slices.Compact(shallow), nil
}

// packObjects packs what tips reach in the folder objects, which git only reads.
// Deltas are copied but none is sought.
func packObjects(store git.Store, objects string, shallow, tips []string) error {
	if err := WriteShallow(store.Dir, shallow); err != nil {
		return err
	}
	return store.Borrowing(objects).Run(git.Terminated(tips, '\n'), nil, "pack-objects", "--quiet", "--revs",
		"--window=0", "--delta-base-offset", "--missing=allow-any", filepath.Join(store.PackDir(), "pack"))
}

// WriteShallow tells the repository at gitDir where its history stops.
func WriteShallow(gitDir string, commits []string) error {
	path := filepath.Join(gitDir, "shallow")
	if len(commits) == 0 {
		return os.RemoveAll(path)
	}
	return os.WriteFile(path, []byte(strings.Join(commits, "\n")+"\n"), 0o666)
}

// exportHead checks HEAD out in dir as the user's git would, line ends, LFS and
// submodules included: these are the bytes that apply will meet on disk.
func (p Project) exportHead(ctx context.Context, parcel *Parcel, dir string, selection Selection) error {
	if !parcel.Repository {
		return failure.Hint(errors.New("--clean sends HEAD, and this folder is no git repository"), "leave --clean out")
	}
	if err := os.Mkdir(dir, 0o777); err != nil {
		return err
	}
	if parcel.Head != "" {
		var tally Tally
		if err := p.export(ctx, parcel, parcel.Head, dir, &tally, selection.Limits); err != nil {
			return err
		}
	}
	return p.exportIncluded(ctx, parcel.Store, dir, selection)
}

// export runs the repository's filters, which are programs that its configuration names.
func (p Project) export(ctx context.Context, parcel *Parcel, commit, dir string, tally *Tally, limits Limits) error {
	if _, err := p.Settings(ctx); err != nil { // which checks where each setting comes from
		return err
	}
	repo := p.Repo(ctx)
	// A partial clone cannot tell every size, and then the survey does the checking.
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
		submodule, err := InnerUnverified(filepath.Join(p.Root, e.Path))
		switch {
		case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR): // it is not checked out
			continue
		case errors.Is(err, trust.ErrPlanted):
			parcel.Warnings = append(parcel.Warnings, "a submodule is not sent, because "+err.Error())
			continue
		case err == nil:
			err = submodule.export(ctx, parcel, e.ID, filepath.Join(dir, e.Path), tally, limits)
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
	folder, err := OpenFolder(p.Root)
	if err != nil {
		return err
	}
	defer folder.Close()
	found, err := newSurvey(ctx, folder, scratch, selection.Limits)
	if err != nil {
		return err
	}
	defer found.close()
	for _, name := range names {
		if err := found.addAll(name); err != nil && !errors.Is(err, errTooMany) {
			return err
		}
	}
	if err := found.Check("the project", selection.Limits); err != nil {
		return err
	}
	tree, err := found.snapshot(scratch, nil)
	if err != nil {
		return err
	}
	return scratch.InWorkTree(dir).WithIndex(filepath.Join(scratch.Dir, "tmp-included")).Run(nil, nil, "read-tree", "--reset", "-u", tree)
}
