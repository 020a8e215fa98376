package worktree

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// The folders below Preparation.Dir.
const (
	WorkspaceDir = "workspace"
	// StoreDir has the objects that were sent. The agent must not see it, so that the work can
	// be collected even if the agent destroys its .git.
	StoreDir = "store"
	HomeDir  = "command/home"
	// EarlierDir, if it exists, is the ReusableDir of an earlier run.
	EarlierDir = "earlier"
	// ReusableDir is made if the workspace is worth reusing. Tidy completes it.
	ReusableDir = "reusable"
)

// Preparation describes how to fill a guest's workspace and home.
type Preparation struct {
	Manifest runproto.Manifest
	Limits   runproto.Limits
	Dir      string
	Borrow   runproto.Borrow
	// Root is the path of the user's folder on the caller's machine.
	Root exact.String
	// Project is the user's folder, if the borrowed folders are not sent.
	Project string
	// HasSetupResult is set if that archive comes last.
	HasSetupResult bool
	// MayReuse is set if the file system's change times can be relied on.
	MayReuse bool

	times times
}

// maxReported keeps a Prepared small.
const maxReported = 1000

// Prepared is the outcome of a Preparation.
type Prepared struct {
	// Borrowed has the folders of the workspace that are never returned.
	Borrowed exact.List
	Notices  []string
	// Private has some of the paths in them that were left out.
	Private exact.List
}

// Run reads the packs and the archives of a runproto.StreamBundle. It must run in a sandbox
// if there is an EarlierDir, a borrowed folder or a setup's result.
func (p Preparation) Run(ctx context.Context, bundle io.Reader) (done Prepared, err error) {
	bundle = bufio.NewReaderSize(bundle, 256<<10)
	store, err := git.CreateStore(ctx, filepath.Join(p.Dir, StoreDir), git.Format(p.Manifest.Format))
	if err == nil {
		_, err = receive(bundle, store.PackDir())
	}
	if err == nil {
		p.times, err = takeTimes(store)
	}
	if err == nil {
		err = errors.Join(os.MkdirAll(p.path(WorkspaceDir), 0o777), os.MkdirAll(p.path(HomeDir), 0o700))
	}
	if err != nil {
		return done, err
	}
	wanted := map[string]source{}
	if p.MayReuse || len(p.Borrow.Folders()) > 0 {
		wanted, err = trackedSources(store, p.Manifest.Tree, p.times)
		if err != nil {
			return done, err
		}
	}
	// A folder in which files were sent, or whose path leads through one, is not borrowed.
	taken := func(name string) bool {
		for parent := range fsutil.Parents(name) {
			if sent, exists := wanted[parent]; exists && !sent.isFolder() {
				return true
			}
		}
		return wanted[name] != source{}
	}
	p.Borrow.Named, p.Borrow.Default = slices.DeleteFunc(p.Borrow.Named, taken), slices.DeleteFunc(p.Borrow.Default, taken)
	local, err := p.listLocal()
	if err != nil {
		return done, err
	}
	done = Prepared{local.Folders(), local.Skipped, local.Private[:min(len(local.Private), maxReported)]}
	if err := p.writeFiles(store, wanted, local.Entries); err != nil {
		return done, err
	}
	if p.Manifest.Repository {
		if err := checkout(p.Manifest).createRepository(ctx, store, p.path(WorkspaceDir)); err != nil {
			return done, err
		}
	}
	if err := p.unpack(bundle, newFolderSet(done.Borrowed)); err != nil {
		return done, err
	}
	return done, p.writeActivateScripts(done.Borrowed)
}

func (p Preparation) path(name string) string { return filepath.Join(p.Dir, name) }

// listLocal lists the borrowed folders, unless they are sent.
func (p Preparation) listLocal() (folders.Borrowed, error) {
	if p.Project == "" {
		return folders.Borrowed{Borrow: p.Borrow}, nil
	}
	project, err := snapshot.OpenFolder(p.Project)
	if err != nil {
		return folders.Borrowed{}, err
	}
	defer project.Close()
	return folders.ListBorrowed(project, p.Borrow, p.Limits, p.Limits.Size)
}

// writeFiles checks the tree out and copies the borrowed entries, except for what an earlier
// run has left untouched.
func (p Preparation) writeFiles(store git.Store, wanted map[string]source, borrowed []folders.Entry) error {
	addBorrowedSources(wanted, borrowed)
	present, err := p.reuse(wanted)
	if err != nil {
		return err
	}
	// Git's index is only told which files to skip: reuse has removed every file that differs.
	err = store.InWorkTree(p.path(WorkspaceDir)).Configured("core.trustCtime", "false").Run(nil, nil, "read-tree", "--reset", "-u", p.Manifest.Tree)
	if err == nil {
		err = p.times.set(store, p.path(WorkspaceDir))
	}
	if err == nil && len(borrowed) > 0 {
		err = p.copyBorrowed(slices.DeleteFunc(borrowed, func(e folders.Entry) bool { return !e.IsFolder() && present[e.Path] != known{} }))
	}
	if err != nil || !p.MayReuse || len(wanted) < minReusable {
		return err
	}
	return p.record(wanted, present)
}

func (p Preparation) copyBorrowed(entries []folders.Entry) error {
	project, err := snapshot.OpenFolder(p.Project)
	if err != nil {
		return err
	}
	defer project.Close()
	if err := folders.Copy(project, p.path(WorkspaceDir), entries); err != nil {
		return fmt.Errorf("cannot copy the borrowed folders: %w", err)
	}
	return nil
}

// unpack reads the archives. Neither replaces a file that is there already.
func (p Preparation) unpack(bundle io.Reader, borrowed folderSet) error {
	workspace, err := os.OpenRoot(p.path(WorkspaceDir))
	if err != nil {
		return err
	}
	defer workspace.Close()
	home, err := os.OpenRoot(p.path(HomeDir))
	if err != nil {
		return err
	}
	defer home.Close()
	if p.Borrow.Sent { // the caller has checked its size
		skip := func(name string) bool { return !borrowed.holds(name) }
		if err := folders.Unpack(bundle, workspace, home, skip, folders.Unlimited); err != nil {
			return fmt.Errorf("cannot unpack the borrowed folders: %w", err)
		}
	}
	if p.HasSetupResult {
		skip := func(name string) bool { return fsutil.Within(name, ".git") || borrowed.holds(name) }
		if err := folders.Unpack(bundle, workspace, home, skip, p.Limits); err != nil {
			return failure.Hint(fmt.Errorf("cannot unpack the result of the setup: %w", err), "qubicle drop --caches makes the setup run again")
		}
	}
	return nil
}

// folderSet is a set of folders, none of which holds another.
type folderSet map[string]bool

func newFolderSet(names []string) folderSet {
	set := folderSet{}
	for _, name := range names {
		set[name] = true
	}
	return set
}

func (s folderSet) holds(name string) bool {
	for dir := range fsutil.SelfAndParents(name) {
		if len(s) == 0 || s[dir] {
			return s[dir]
		}
	}
	return false
}

// PackSetupResult writes an archive of the workspace and the home below dir, less the
// home's files that are named in placed. It must run in a sandbox.
func PackSetupResult(w io.Writer, dir string, placed []string, room runproto.Limits) error {
	parts := []folders.Part{{Prefix: runproto.ArchiveWorkspace}, {Prefix: runproto.ArchiveHome}}
	skipped := [][]string{{".git"}, placed}
	for i, name := range []string{WorkspaceDir, HomeDir} {
		root, err := snapshot.OpenFolder(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		defer root.Close()
		entries, err := folders.List(root, ".", &room, func(e folders.Entry) bool { return slices.Contains(skipped[i], e.Path) })
		if errors.Is(err, folders.ErrTooLarge) {
			return failure.Hint(errors.New("it is larger than max_size or max_files allows"), "raise those in the profile, or take setup_inputs out")
		} else if err != nil {
			return err
		}
		parts[i].Root, parts[i].Entries = root, entries[1:]
	}
	return folders.Pack(w, parts)
}
