package project

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// sharedSettings is all that a guest learns of the user's git configuration:
// who commits, and what git status needs to agree with the user's.
var sharedSettings = []string{"user.name", "user.email", "core.autocrlf", "core.eol", "core.filemode", "core.symlinks"}

// Bundle is a project ready to send: a store of nothing but what the guest may see.
type Bundle struct {
	runproto.Manifest
	Store git.Store
	// LeftOut has some of the paths that no tree can hold.
	LeftOut []string
	// Warnings say what else the user might expect in it and will not find.
	Warnings []string
}

// Selection says which files of a project to send.
type Selection struct {
	// Clean sends HEAD in place of the working tree.
	Clean bool
	// IncludeIgnored sends every file, ignored or not.
	IncludeIgnored bool
	// Include has patterns of ignored files to send as well.
	Include []string
	Limits  runproto.Limits
}

// Pack makes a parcel in the new folder dir, and writes nowhere else. It calls
// fits, before any file is read, once the project is known to be within limits.
func (p Project) Pack(ctx context.Context, dir string, selection Selection, fits func()) (*Bundle, error) {
	manifest, err := p.describe(ctx)
	if err != nil {
		return nil, err
	}
	bundle := &Bundle{Manifest: manifest}
	bundle.Store, err = git.CreateStore(ctx, filepath.Join(dir, "git"), git.Format(manifest.Format))
	if err != nil {
		return nil, err
	}
	// The history is packed while the files are counted, and given up if they are too many.
	packing, stop := context.WithCancel(ctx)
	defer stop()
	history := *bundle
	history.Store = git.OpenStore(packing, bundle.Store.Dir, git.Format(manifest.Format))
	packed := sync.OnceValue(func() error { return p.packHistory(packing, &history, selection.Limits) })
	if !selection.Clean { // whose export writes to the same store
		go func() { _ = packed() }()
	}
	found, err := p.survey(ctx, bundle, dir, selection)
	if err != nil {
		stop()
		_ = packed() // so that it has stopped writing
		return nil, err
	}
	defer found.Folder.Close()
	defer found.Close()
	fits()

	if err := packed(); err != nil {
		return nil, err
	}
	bundle.Shallow = history.Shallow
	bundle.LeftOut, bundle.Sparse = found.LeftOut, bundle.Sparse || found.Sparse
	bundle.Tree, err = found.Snapshot(bundle.Store, nil)
	if err != nil {
		return nil, err
	}
	bundle.Filters.Stored, bundle.Filters.Working = cmp.Or(bundle.Head, bundle.Tree), bundle.Tree
	// Trees that the history lacks were written loose.
	return bundle, packLoose(bundle.Store)
}

func (p Project) describe(ctx context.Context) (runproto.Manifest, error) {
	m := runproto.Manifest{Format: string(git.SHA1), Repository: p.GitDir != ""}
	settings, err := p.Settings(ctx)
	if err != nil {
		return m, err
	}
	for _, s := range settings {
		m.Filters.AddFromKey(s.Key)
		switch {
		case s.Key == "extensions.objectformat" && m.Repository && s.Value == string(git.SHA256):
			m.Format = s.Value
		case s.Key == "core.sparsecheckout":
			m.Sparse = s.Value == "true"
		case slices.Contains(sharedSettings, s.Key):
			m.Settings = append(m.Settings, s.Key, s.Value)
		}
	}
	ignore, err := p.ignoreRules(ctx, settings)
	m.Ignore = exact.String(ignore)
	if err != nil || !m.Repository {
		return m, err
	}
	repo := p.Repo(ctx)
	m.Head, err = repo.Output("rev-parse", "--quiet", "--verify", "HEAD^{commit}")
	if err != nil && !git.No(err) {
		return m, err
	}
	branch, err := repo.Output("symbolic-ref", "--quiet", "HEAD")
	m.Branch = exact.String(branch)
	if git.No(err) {
		err = nil
	}
	return m, err
}

// survey finds the files to send and holds them against the limits.
func (p Project) survey(ctx context.Context, bundle *Bundle, dir string, selection Selection) (*snapshot.Survey, error) {
	root := p.Root
	if selection.Clean {
		root = filepath.Join(dir, "clean")
		if err := p.exportHead(ctx, bundle, root, selection); err != nil {
			return nil, err
		}
	}
	folder, err := snapshot.OpenFolder(root)
	if err != nil {
		return nil, err
	}
	found, err := snapshot.NewSurvey(folder, bundle.Store, selection.Limits, ownRepositories(ctx))
	if err != nil {
		folder.Close()
		return nil, err
	}
	if selection.Clean || selection.IncludeIgnored {
		err = found.AddAll(".")
	} else {
		found.Skip = fsutil.Real(xdg.State())
		err = found.AddListed(p.Lister(ctx, bundle.Store), "")
		for _, name := range p.included(selection.Include) {
			if err == nil {
				err = found.AddAll(name)
			}
		}
	}
	if err == nil || errors.Is(err, snapshot.ErrTooMany) {
		err = found.Check("the project", selection.Limits)
	}
	if err != nil {
		found.Close()
		folder.Close()
		return nil, err
	}
	return found, nil
}

// ownRepositories lets a survey use only those inner repositories that are the user's own.
func ownRepositories(ctx context.Context) func(root string) (git.Repo, bool) {
	return func(root string) (git.Repo, bool) {
		inner, err := Inner(root)
		return inner.Repo(ctx), err == nil
	}
}

// included returns the paths that patterns match. One profile serves many
// projects, so a pattern that matches nothing is no error.
func (p Project) included(patterns []string) []string {
	var names []string
	for _, pattern := range patterns {
		if fsutil.Exists(filepath.Join(p.Root, pattern)) {
			names = append(names, pattern)
			continue
		}
		matches, _ := fs.Glob(os.DirFS(p.Root), pattern) // the configuration has checked it
		names = append(names, matches...)
	}
	return names
}

func packLoose(store git.Store) error {
	var loose []string
	dirs, err := os.ReadDir(store.Objects())
	for _, dir := range dirs {
		if len(dir.Name()) != 2 {
			continue
		}
		objects, err := os.ReadDir(filepath.Join(store.Objects(), dir.Name()))
		if err != nil {
			return err
		}
		for _, object := range objects {
			loose = append(loose, dir.Name()+object.Name())
		}
	}
	if err != nil || len(loose) == 0 {
		return err
	}
	return store.Run(git.Terminated(loose, '\n'), nil, "pack-objects", "--quiet", "--window=0", filepath.Join(store.PackDir(), "pack"))
}

// Repack makes a parcel in dir from the objects of an earlier run, with tips
// that the guest need not check out.
func Repack(ctx context.Context, dir string, from git.Store, manifest runproto.Manifest, tips ...string) (*Bundle, error) {
	store, err := git.CreateStore(ctx, filepath.Join(dir, "git"), git.Format(manifest.Format))
	if err != nil {
		return nil, err
	}
	for _, ref := range manifest.Refs {
		tips = append(tips, ref.ID)
	}
	tips = slices.DeleteFunc(append(tips, manifest.Tree, manifest.Head), func(id string) bool { return id == "" })
	return &Bundle{Manifest: manifest, Store: store}, packObjects(store, from.Objects(), manifest.Shallow, tips)
}

// Size returns the bytes that Send writes, near enough.
func (p *Bundle) Size() int64 {
	packs, _ := p.Store.Packs() // Send reports the error
	return git.PackSize(p.Store.PackDir(), packs)
}

// Send writes the packs as a tar. The guest trusts its caller, so the indexes go
// along, which spares it from hashing every object again.
func (p *Bundle) Send(w io.Writer) error {
	archive := tar.NewWriter(w)
	if err := archive.AddFS(os.DirFS(p.Store.PackDir())); err != nil {
		return err
	}
	return archive.Close()
}
