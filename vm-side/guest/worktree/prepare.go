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
	"strings"
	"sync"
	"syscall"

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
	// WorkspaceDir has a parent of its own, for the work folders of an overlay.
	WorkspaceDir = "files/workspace"
	// StoreDir has the objects that were sent. The agent must not see it, so that the work can
	// be collected even if the agent destroys its .git.
	StoreDir = "store"
	HomeDir  = "command/home"
)

// SentPacks is where a helper finds the folder runproto.Request.Packs.
const SentPacks = "/run/sent"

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
	// HasSentPacks is set if the packs are in SentPacks. IsOverlay is set if the workspace shows them and a base.
	HasSentPacks, IsOverlay bool
	// Base is the folder of a base, for the step that writes.
	Base string
	Steps
	// Written is the outcome of that step, if another process has taken it.
	Written Prepared
	// Start is a folder that must exist, and Folders has others to make if nothing is in their way. So has Links, with the target of each.
	Start   exact.String
	Folders exact.List
	Links   [][2]exact.String

	// identities is that of the base that is being filled.
	identities map[string]identity
}

// Steps says what Preparation.Run is to do.
type Steps struct {
	// Write writes the files, into the Base if FillsBase is set.
	Write, FillsBase bool
	// Finish makes the repository.
	Finish bool
	// Unpack reads the archives, and adds what is the command's own.
	Unpack bool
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
	// Base is the size of the tracked files in the base, if there is one.
	Base runproto.Limits
}

// Receive reads the packs of a runproto.StreamBundle into a new store. It reads no further.
func (p Preparation) Receive(ctx context.Context, bundle io.Reader) error {
	store, err := git.CreateStore(ctx, p.path(StoreDir), git.Format(p.Manifest.Format))
	if err == nil {
		_, err = receive(bundle, store)
	}
	if err == nil && p.HasSentPacks {
		err = store.SetAlternates(filepath.Dir(filepath.Join(SentPacks, runproto.PackFolder)))
	}
	if err != nil {
		return err
	}
	return errors.Join(fsutil.Touch(store.Dir+"/"+runproto.TimesName), os.MkdirAll(p.path(WorkspaceDir), 0o777), os.MkdirAll(p.path(HomeDir), 0o700))
}

// Run follows Receive. It must run in a sandbox if there is a base, a borrowed folder or a setup's result.
func (p Preparation) Run(ctx context.Context, archives io.Reader) (done Prepared, err error) {
	ctx = git.Glance(ctx) // the index and the filters both need the uncommitted changes
	store := git.OpenStore(ctx, p.path(StoreDir), git.Format(p.Manifest.Format))
	done = p.Written
	if p.Write {
		done, err = p.write(store)
	}
	if err == nil && p.Finish && p.Manifest.Repository {
		packs := store.PackDir()
		if p.HasSentPacks && !p.IsOverlay {
			packs = filepath.Join(SentPacks, runproto.PackFolder)
		}
		err = checkout(p.Manifest).createRepository(ctx, store, packs, p.path(WorkspaceDir))
	}
	if err == nil && p.Unpack {
		err = p.unpack(bufio.NewReaderSize(archives, 256<<10), newFolderSet(done.Borrowed))
	}
	if err != nil || !p.Unpack {
		return done, err
	}
	return done, errors.Join(p.writeActivateScripts(done.Borrowed), p.addOwn())
}

func (p Preparation) write(store git.Store) (done Prepared, err error) {
	p.Borrow, err = withoutTaken(store, p.Manifest.Tree, p.Borrow)
	if err != nil {
		return done, err
	}
	local, err := p.listLocal()
	if err != nil {
		return done, err
	}
	done = Prepared{Borrowed: local.Folders(), Notices: local.Skipped, Private: local.Private[:min(len(local.Private), maxReported)]}
	switch {
	case p.FillsBase:
		done.Base, err = p.fillBase(store, local)
	case p.IsOverlay:
		done.Base, err = p.writeDifference(store, local)
	default:
		err = p.writeAll(store, p.path(WorkspaceDir), local.Entries)
	}
	return done, err
}

// withoutTaken leaves out each folder in which files were sent, or whose path leads through one.
func withoutTaken(store git.Store, tree string, borrow runproto.Borrow) (runproto.Borrow, error) {
	var names []string
	for _, name := range borrow.Folders() {
		names = slices.AppendSeq(names, fsutil.SelfAndParents(name))
	}
	isFolder, err := lookUp(store, tree, names)
	if err != nil {
		return borrow, err
	}
	taken := func(name string) bool {
		return slices.ContainsFunc(slices.Collect(fsutil.SelfAndParents(name)), func(other string) bool {
			isFolder, isSent := isFolder[other]
			return isSent && (other == name || !isFolder)
		})
	}
	borrow.Named, borrow.Default = slices.DeleteFunc(borrow.Named, taken), slices.DeleteFunc(borrow.Default, taken)
	return borrow, nil
}

// lookUp says for each of names that the tree has whether it is a folder.
func lookUp(store git.Store, tree string, names []string) (map[string]bool, error) {
	isFolder := map[string]bool{}
	for batch := range slices.Chunk(names, maxPlaces) {
		records, err := literally(store.Repo).List(nil, append([]string{"ls-tree", "--full-tree", "-t", "-z", tree, "--"}, batch...)...)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			_, name, _ := strings.Cut(record, "\t")
			isFolder[name] = strings.HasPrefix(record, string(git.Folder))
		}
	}
	return isFolder, nil
}

func literally(repo git.Repo) git.Repo { return repo.With("GIT_LITERAL_PATHSPECS=1") }

// addOwn makes the Start, the Folders and the Links.
func (p Preparation) addOwn() error {
	workspace, err := os.OpenRoot(p.path(WorkspaceDir))
	if err != nil {
		return err
	}
	defer workspace.Close()
	for _, name := range p.Folders {
		_ = workspace.MkdirAll(filepath.Clean(name), 0o777) // a command that needs it reports that
	}
	for _, link := range p.Links {
		if name := string(link[0]); workspace.MkdirAll(filepath.Dir(name), 0o777) == nil {
			_ = workspace.Symlink(string(link[1]), name) // it fails if the path was sent
		}
	}
	return workspace.MkdirAll(filepath.Clean(string(p.Start)), 0o777)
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

// writeAll checks the tree out into the empty folder dir, and copies the borrowed entries.
func (p Preparation) writeAll(store git.Store, dir string, borrowed []folders.Entry) error {
	err := store.InWorkTree(dir).Run(nil, nil, "read-tree", "--reset", "-u", p.Manifest.Tree)
	if err != nil && strings.Contains(err.Error(), "unable to write file") { // for which git gives no reason
		return fmt.Errorf("%w; there may be %w", err, syscall.ENOSPC)
	} else if err == nil {
		err = parseTimes(readTimes(store.Dir)).set(store, dir)
	}
	if err == nil {
		err = checkout(p.Manifest).deriveHeadIndex(store, store.Dir+"/index")
	}
	if err != nil {
		return err
	}
	return p.copyBorrowed(dir, borrowed)
}

func (p Preparation) copyBorrowed(dir string, entries []folders.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	project, err := snapshot.OpenFolder(p.Project)
	if err != nil {
		return err
	}
	defer project.Close()
	var mu sync.Mutex
	forget := func(e folders.Entry) {
		mu.Lock()
		defer mu.Unlock()
		if p.identities != nil {
			p.identities[e.Path] = identity{}
		}
	}
	if err := folders.Copy(project, dir, entries, forget); err != nil {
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
