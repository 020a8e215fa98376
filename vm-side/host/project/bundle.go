package project

import (
	"bytes"
	"cmp"
	"context"
	"errors"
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
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// sharedSettings is all that a guest learns of the user's git configuration:
// who commits, and what git status needs to agree with the user's.
var sharedSettings = []string{"user.name", "user.email", "init.defaultbranch", "core.autocrlf", "core.eol", "core.filemode", "core.symlinks"}

// Bundle is a project that is ready to send. Its store holds only what the guest may see.
type Bundle struct {
	runproto.Manifest
	Store git.Store
	// LeftOut has some of the paths that no tree can hold.
	LeftOut []string
	// Warnings describe other parts of the project that are not sent.
	Warnings []string
	// Linked is set if other runs have the very same packs.
	Linked bool

	isLent bool
}

// Selection specifies which files of a project to send.
type Selection struct {
	// Clean sends HEAD in place of the working tree.
	Clean bool
	// From, if set, is the full name of the ref, or the commit, that takes the place of HEAD.
	From string
	// History is how many of its commits are sent.
	History int
	// IncludeIgnored sends every file, ignored or not.
	IncludeIgnored bool
	// Include has patterns of ignored files to send as well.
	Include []string
	Limits  runproto.Limits
}

// Pack creates a bundle in the new folder dir, and writes nothing to the project. It calls fits as
// soon as the project is known to be within the limits, before it reads any file.
func (p Project) Pack(ctx context.Context, dir string, selection Selection, fits func()) (*Bundle, error) {
	manifest, err := p.Describe(ctx)
	if err != nil {
		return nil, err
	}
	if selection.From != "" {
		manifest.Head, manifest.Branch = p.commitOf(ctx, selection.From), ""
		if strings.HasPrefix(selection.From, "refs/heads/") {
			manifest.Branch = exact.String(selection.From)
		}
	}
	bundle := &Bundle{Manifest: manifest}
	bundle.Store, err = git.CreateStore(ctx, filepath.Join(dir, "git"), git.Format(manifest.Format))
	if err != nil {
		return nil, err
	}
	// The history is packed while the files are counted. Packing is cancelled if there are too
	// many files.
	packing, stop := context.WithCancel(ctx)
	defer stop()
	history := *bundle
	history.Store = git.OpenStore(packing, bundle.Store.Dir, git.Format(manifest.Format))
	isPacked := make(chan struct{})
	packed := sync.OnceValue(func() error {
		defer close(isPacked)
		return p.packHistory(packing, &history, selection)
	})
	if !selection.Clean { // with Clean, the export writes to the same store, so packing must wait
		go func() { _ = packed() }()
	}
	var times bytes.Buffer
	found, err := p.listFiles(ctx, bundle, dir, selection, &times)
	if err != nil {
		stop()
		_ = packed() // so that it has stopped writing
		return nil, err
	}
	defer found.Folder.Close()
	defer found.Close()
	fits()

	found.HashAhead(isPacked)
	if err := packed(); err != nil {
		return nil, err
	}
	bundle.Shallow, bundle.Shared, bundle.OriginHead, bundle.Settings = history.Shallow, history.Shared, history.OriginHead, history.Settings
	bundle.Stopped, bundle.Submodules = history.Stopped, history.Submodules
	bundle.Warnings = append(bundle.Warnings, slices.Compact(history.Warnings)...)
	bundle.LeftOut, bundle.Sparse = found.LeftOut, bundle.Sparse || found.Sparse
	bundle.Tree, err = p.snapshot(bundle.Store, found)
	if err != nil {
		return nil, err
	}
	if !selection.Clean { // an export is as new as a checkout
		if err := os.WriteFile(filepath.Join(bundle.Store.PackDir(), runproto.TimesName), times.Bytes(), 0o600); err != nil {
			return nil, err
		}
	}
	bundle.Filters.Stored, bundle.Filters.Working = cmp.Or(bundle.Head, bundle.Tree), bundle.Tree
	return bundle, nil
}

// Describe returns the part of a manifest that needs no file to be read.
func (p Project) Describe(ctx context.Context) (runproto.Manifest, error) {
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
		case s.Key == "commit.gpgsign":
			m.SignCommits = IsTrue(s.Value)
		case s.Key == "tag.gpgsign":
			m.SignTags = IsTrue(s.Value)
		case slices.Contains(sharedSettings, s.Key):
			m.Settings = append(m.Settings, s.Key, s.Value)
		}
	}
	ignore, err := p.ignoreRules(settings)
	m.Ignore = exact.String(ignore)
	if err != nil || !m.Repository {
		return m, err
	}
	m.Remotes = remotes(settings)
	var branch string
	m.Head, branch, err = p.Repo(ctx).Head()
	m.Branch = exact.String(branch)
	return m, err
}

// listFiles lists the files to send and checks them against the limits. times may be nil.
func (p Project) listFiles(ctx context.Context, bundle *Bundle, dir string, selection Selection, times *bytes.Buffer) (*snapshot.Listing, error) {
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
	if !selection.Clean {
		folder.Remember(p.savedHashes().Path)
	}
	found, err := snapshot.NewListing(folder, bundle.Store, selection.Limits, ownRepositories(ctx))
	if err != nil {
		folder.Close()
		return nil, err
	}
	found.Times = times
	if selection.Clean || selection.IncludeIgnored {
		err = found.AddAll(".")
	} else {
		if name, isInside := strings.CutPrefix(fsutil.Real(xdg.State()), p.Root+"/"); isInside {
			found.Skip = name
		}
		lister := p.Lister(git.Glance(ctx), bundle.Store)
		index := lister.IndexVersion()
		err = found.AddInParts(lister)
		if err == nil && lister.IndexVersion() != index {
			err = errors.Join(found.Reset(), found.AddListed(lister, ""))
		}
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

// Ignored returns the paths that are not sent because of an ignore rule. The store is as for Lister and snapshot.Ignored.
func (p Project) Ignored(ctx context.Context, store git.Store) ([]string, error) {
	folder, err := snapshot.OpenFolder(p.Root)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	return snapshot.Ignored(folder, p.Lister(ctx, store), store, ownRepositories(ctx))
}

// ownRepositories returns a function that opens an inner repository only if no sandbox
// created it.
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

// Repack creates a bundle in dir from the objects of an earlier run. The bundle also holds
// the objects of tips, which the guest does not check out.
func Repack(ctx context.Context, dir string, from git.Store, manifest runproto.Manifest, tips ...string) (*Bundle, error) {
	store, err := git.CreateStore(ctx, filepath.Join(dir, "git"), git.Format(manifest.Format))
	if err != nil {
		return nil, err
	}
	tips = slices.DeleteFunc(slices.Concat(tips, manifest.Objects(), []string{manifest.Tree}), func(id string) bool { return id == "" })
	shallow := manifest.Shallow
	for _, submodule := range manifest.Submodules {
		shallow = slices.Concat(shallow, submodule.Commits)
	}
	borrowing := store
	borrowing.Repo = store.AlsoBorrowing(from.Repo)
	return &Bundle{Manifest: manifest, Store: store}, packObjects(borrowing, store.Dir, from.Objects(), shallow, tips)
}

// Empty creates a bundle with no files, which says nothing about the user.
func Empty(ctx context.Context, dir string) (*Bundle, error) {
	store, err := git.CreateStore(ctx, filepath.Join(dir, "git"), git.SHA1)
	return &Bundle{Manifest: runproto.Manifest{Format: string(git.SHA1), Tree: git.SHA1.EmptyTree()}, Store: store}, err
}

// Size returns approximately how many bytes Send writes.
func (b *Bundle) Size() int64 {
	if b.isLent {
		return 0
	}
	packs, _ := b.Store.Packs() // Send reports the error
	return git.PackSize(b.Store.PackDir(), packs)
}

// Send writes the packs as a tar. It includes their indexes: the guest trusts the host,
// and so need not hash every object again.
func (b *Bundle) Send(w io.Writer) error {
	files, err := os.ReadDir(b.Store.PackDir())
	if err != nil {
		return err
	}
	return archive.Write(w, func(out *archive.Writer) error {
		for _, file := range files {
			if b.isLent && file.Name() != runproto.TimesName {
				continue
			} else if err := out.AddPath(file.Name(), filepath.Join(b.Store.PackDir(), file.Name())); err != nil {
				return err
			}
		}
		return nil
	})
}
