package workspace

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/filters"
	"qubicle/vm-side/git"
)

// sharedSettings is all that a guest learns of the user's git configuration:
// who commits, and what git status needs to agree with the user's.
var sharedSettings = []string{"user.name", "user.email", "core.autocrlf", "core.eol", "core.filemode", "core.symlinks"}

// Manifest says how to make a workspace from a parcel's objects.
type Manifest struct {
	Format git.Format `json:"object_format"`
	// Tree holds the files, byte for byte.
	Tree string `json:"tree"`
	// Repository is false for a project that is none. Head is empty before the
	// first commit, and Branch when HEAD is detached.
	Repository bool         `json:"repository"`
	Head       string       `json:"head,omitempty"`
	Branch     exact.String `json:"branch,omitempty"`
	// Shallow lists the commits at which the history stops.
	Shallow []string    `json:"shallow,omitempty"`
	Sparse  bool        `json:"sparse,omitempty"`
	Filters filters.Set `json:"filters,omitzero"`
	// Refs are the other branches, tags and stash of a run that is continued.
	Refs []Ref `json:"refs,omitempty"`
	// Settings alternates keys and values.
	Settings exact.List   `json:"settings,omitempty"`
	Ignore   exact.String `json:"ignore,omitempty"`
}

// Parcel is a project ready to send: a store of nothing but what the guest may see.
type Parcel struct {
	Manifest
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
	// Whole sends every file, ignored or not.
	Whole bool
	// Include has patterns of ignored files to send as well.
	Include []string
	Limits  Limits
}

// Pack makes a parcel in the new folder dir, and writes nowhere else. It calls
// fits, before any file is read, once the project is known to be within limits.
func (p Project) Pack(ctx context.Context, dir string, selection Selection, fits func()) (*Parcel, error) {
	manifest, err := p.describe(ctx)
	if err != nil {
		return nil, err
	}
	parcel := &Parcel{Manifest: manifest}
	parcel.Store, err = git.CreateStore(ctx, filepath.Join(dir, "git"), manifest.Format)
	if err != nil {
		return nil, err
	}
	// The history is packed while the files are counted, and given up if they are too many.
	packing, stop := context.WithCancel(ctx)
	defer stop()
	history := *parcel
	history.Store = git.OpenStore(packing, parcel.Store.Dir, manifest.Format)
	packed := sync.OnceValue(func() error { return p.packHistory(packing, &history, selection.Limits) })
	if !selection.Clean { // whose export writes to the same store
		go func() { _ = packed() }()
	}
	found, err := p.survey(ctx, parcel, dir, selection)
	if err != nil {
		stop()
		_ = packed() // so that it has stopped writing
		return nil, err
	}
	defer found.folder.Close()
	defer found.close()
	fits()

	if err := packed(); err != nil {
		return nil, err
	}
	parcel.Shallow = history.Shallow
	parcel.LeftOut, parcel.Sparse = found.leftOut, parcel.Sparse || found.sparse
	parcel.Tree, err = found.snapshot(parcel.Store, nil)
	if err != nil {
		return nil, err
	}
	parcel.Filters.Stored, parcel.Filters.Working = cmp.Or(parcel.Head, parcel.Tree), parcel.Tree
	// Trees that the history lacks were written loose.
	return parcel, packLoose(parcel.Store)
}

func (p Project) describe(ctx context.Context) (Manifest, error) {
	m := Manifest{Format: git.SHA1, Repository: p.GitDir != ""}
	settings, err := p.Settings(ctx)
	if err != nil {
		return m, err
	}
	for _, s := range settings {
		m.Filters.Note(s.Key)
		switch {
		case s.Key == "extensions.objectformat" && m.Repository && s.Value == string(git.SHA256):
			m.Format = git.SHA256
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
func (p Project) survey(ctx context.Context, parcel *Parcel, dir string, selection Selection) (*survey, error) {
	root := p.Root
	if selection.Clean {
		root = filepath.Join(dir, "clean")
		if err := p.exportHead(ctx, parcel, root, selection); err != nil {
			return nil, err
		}
	}
	folder, err := OpenFolder(root)
	if err != nil {
		return nil, err
	}
	found, err := newSurvey(ctx, folder, parcel.Store, selection.Limits)
	if err != nil {
		folder.Close()
		return nil, err
	}
	if selection.Clean || selection.Whole {
		err = found.addAll(".")
	} else {
		found.skip = fsutil.Real(xdg.State())
		err = found.addListed(p.Lister(ctx, parcel.Store), "")
		for _, name := range p.included(selection.Include) {
			if err == nil {
				err = found.addAll(name)
			}
		}
	}
	if err == nil || errors.Is(err, errTooMany) {
		err = found.Check("the project", selection.Limits)
	}
	if err != nil {
		found.close()
		folder.Close()
		return nil, err
	}
	return found, nil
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
func Repack(ctx context.Context, dir string, from git.Store, manifest Manifest, tips ...string) (*Parcel, error) {
	store, err := git.CreateStore(ctx, filepath.Join(dir, "git"), manifest.Format)
	if err != nil {
		return nil, err
	}
	for _, ref := range manifest.Refs {
		tips = append(tips, ref.ID)
	}
	tips = slices.DeleteFunc(append(tips, manifest.Tree, manifest.Head), func(id string) bool { return id == "" })
	return &Parcel{Manifest: manifest, Store: store}, packObjects(store, from.Objects(), manifest.Shallow, tips)
}

// Size returns the bytes that Send writes, near enough.
func (p *Parcel) Size() int64 {
	packs, _ := p.Store.Packs() // Send reports the error
	return git.PackSize(p.Store.PackDir(), packs)
}

// Send writes the packs as a tar. The guest trusts its caller, so the indexes go
// along, which spares it from hashing every object again.
func (p *Parcel) Send(w io.Writer) error {
	archive := tar.NewWriter(w)
	if err := archive.AddFS(os.DirFS(p.Store.PackDir())); err != nil {
		return err
	}
	return archive.Close()
}

// receive is the other end of Send.
func receive(r io.Reader, packDir string) error {
	archive := tar.NewReader(r)
	for buffer := make([]byte, 256<<10); ; {
		header, err := archive.Next()
		if err == io.EOF {
			return nil
		}
		if err != nil {
			return err
		}
		if !strings.HasPrefix(header.Name, "pack-") || strings.Contains(header.Name, "/") {
			return fmt.Errorf("%q is not a pack", header.Name)
		}
		f, err := os.OpenFile(filepath.Join(packDir, header.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
		if err != nil {
			return err
		}
		_, err = io.CopyBuffer(struct{ io.Writer }{f}, archive, buffer)
		err = errors.Join(err, f.Close())
		if err != nil {
			return err
		}
	}
}
