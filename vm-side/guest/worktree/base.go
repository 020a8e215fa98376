package worktree

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// A base is a checkout with its borrowed folders, which is written before any command runs and
// never changes. Any number of workspaces are overlays on it, and each writes only how it differs.

// These are in a base's folder.
const (
	BaseFiles     = "files"
	inventoryName = "inventory"
)

// writtenName, in the store, lists the paths in which the workspace has differed from the base from its start.
const writtenName = "written"

// errTooDifferent means that a new base would serve better.
var errTooDifferent = errors.New("the project has changed too much")

// errDamaged means that a program of the user's, such as one that clears out each node_modules, has been in the base.
// What it has deleted there would come back as the agent's work.
var errDamaged = errors.New("the shared checkout has been changed")

// inventory describes a base. Its index and its times are files beside it.
type inventory struct {
	Tree string
	// Tracked is the size of that tree.
	Tracked  runproto.Limits
	Borrowed map[string]identity
	Folders  folderTimes
}

// identity tells a borrowed file from every other version of itself, unless it is empty. For a folder it is only the mode.
type identity struct {
	Mode uint32
	snapshot.Stamp
}

// identify must come before the files are read.
func (p Preparation) identify(b folders.Borrowed) map[string]identity {
	identities, settled, isReliable := make(map[string]identity, len(b.Entries)), snapshot.Settled(), false
	tops := newFolderSet(b.Folders())
	for _, e := range b.Entries {
		if tops[e.Path] {
			fd, err := unix.Open(filepath.Join(p.Project, e.Path), unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
			isReliable = err == nil && snapshot.KeepsChangeTimes(fd)
			unix.Close(fd)
		}
		switch {
		case e.IsFolder():
			identities[e.Path] = identity{Mode: e.Mode}
		case isReliable && e.Changed < settled:
			identities[e.Path] = identity{e.Mode, e.Stamp}
		default:
			identities[e.Path] = identity{}
		}
	}
	return identities
}

// fillBase writes a new base.
func (p Preparation) fillBase(store git.Store, borrowed folders.Borrowed) (runproto.Limits, error) {
	inv, files := inventory{Tree: p.Manifest.Tree, Borrowed: p.identify(borrowed)}, filepath.Join(p.Base, BaseFiles)
	p.identities = inv.Borrowed
	measured, dirs := make(chan error, 1), append(pathsOf(onlyFolders(borrowed.Entries)), ".")
	go func() {
		measured <- store.Walk(inv.Tree, func(e git.Entry, size int64) error {
			if e.Mode == git.Folder {
				dirs = append(dirs, e.Path)
			} else {
				inv.Tracked.Files, inv.Tracked.Size = inv.Tracked.Files+1, inv.Tracked.Size+size
			}
			return nil
		})
	}()
	err := os.Mkdir(files, 0o777)
	if err == nil {
		err = p.writeAll(store, files, borrowed.Entries)
	}
	if err := errors.Join(err, <-measured); err != nil {
		return inv.Tracked, err
	}
	var encoded bytes.Buffer
	inv.Folders, err = readFolderTimes(files, dirs)
	if err := errors.Join(err, gob.NewEncoder(&encoded).Encode(inv)); err != nil {
		return inv.Tracked, err
	}
	return inv.Tracked, errors.Join(os.WriteFile(filepath.Join(p.Base, inventoryName), encoded.Bytes(), 0o600),
		git.CopyIndex(store.Dir+"/index", p.Base+"/index"), copyWhole(store.Dir+"/"+runproto.TimesName, p.Base+"/"+runproto.TimesName))
}

// writeDifference brings an overlay on the base to the state that is wanted.
func (p Preparation) writeDifference(store git.Store, borrowed folders.Borrowed) (runproto.Limits, error) {
	var inv inventory
	encoded, err := os.ReadFile(filepath.Join(p.Base, inventoryName))
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&inv)
	}
	if err != nil {
		return inv.Tracked, err
	}
	// Git takes as long for each of the two indexes as for all the rest.
	var indexing errgroup.Group
	defer func() { _ = indexing.Wait() }() // after an earlier error
	m, index := checkout(p.Manifest), p.Base+"/index"
	indexing.Go(func() error { return m.deriveHeadIndex(store, index) })
	var changes []git.Change
	if inv.Tree != m.Tree {
		changes, err = store.WithIndex(index).IndexChanges(m.Tree)
	}
	if err != nil {
		return inv.Tracked, err
	}
	changed := git.Paths(changes)
	retimed := changedTimes(p.Base, store.Dir, changed)
	wanted := p.identify(borrowed)
	borrowedFolders := onlyFolders(borrowed.Entries)
	fresh, gone := inv.compare(borrowed.Entries, wanted)
	const always, share = 200, 20
	if max(len(changed), len(retimed))+max(len(fresh), len(gone)) > max(always, (inv.Tracked.Files+len(wanted))/share) {
		return inv.Tracked, errTooDifferent
	}
	if err := inv.checkIntact(filepath.Join(p.Base, BaseFiles)); err != nil {
		return inv.Tracked, err
	}
	var storing errgroup.Group
	storing.Go(func() error { return deriveIndex(store, index, store.Dir+"/index", changes) })
	for _, c := range changes {
		if c.NewMode == git.Absent {
			gone = append(gone, c.Path)
		}
	}
	var written map[string]*unix.Stat_t
	workspace := p.path(WorkspaceDir)
	err = remove(workspace, gone, inv.Borrowed)
	if err == nil {
		written, err = p.rewrite(store, retimed, changes)
	}
	err = cmp.Or(indexing.Wait(), err)
	if err == nil {
		err = errors.Join(m.recordWritten(store, written), os.WriteFile(filepath.Join(store.Dir, writtenName), []byte(strings.Join(changed, "\x00")), 0o600))
	}
	if err := cmp.Or(storing.Wait(), err); err != nil {
		return inv.Tracked, err
	}
	if err := p.copyBorrowed(workspace, fresh); err != nil {
		return inv.Tracked, err
	}
	return inv.Tracked, inv.Folders.restore(workspace, borrowedFolders, append(gone, pathsOf(fresh)...))
}

// checkIntact notices each file that has been added, removed or replaced, since that sets its folder's time.
func (inv inventory) checkIntact(files string) error {
	now, err := readFolderTimes(files, slices.Collect(maps.Keys(inv.Folders)))
	if err == nil && !maps.Equal(now, inv.Folders) {
		return errDamaged
	}
	return err
}

func onlyFolders(entries []folders.Entry) (found []folders.Entry) {
	for _, e := range entries {
		if e.IsFolder() {
			found = append(found, e)
		}
	}
	return found
}

func pathsOf(entries []folders.Entry) (paths []string) {
	for _, e := range entries {
		paths = append(paths, e.Path)
	}
	return paths
}

// compare returns the borrowed entries that an overlay must be given, and the paths that it must first lose. It changes entries.
func (inv inventory) compare(entries []folders.Entry, wanted map[string]identity) (fresh []folders.Entry, gone []string) {
	fresh = slices.DeleteFunc(entries, func(e folders.Entry) bool {
		return wanted[e.Path] == inv.Borrowed[e.Path] && wanted[e.Path] != identity{} && !newFolderIn(wanted, inv.Borrowed, e.Path)
	})
	for name, was := range inv.Borrowed {
		if was != wanted[name] || was == (identity{}) {
			gone = append(gone, name)
		}
	}
	return fresh, gone
}

// rewrite writes the files that changes add or alter, and those that have only another time, and returns their status. A file
// that the overlay copies up instead has another inode number in the next mount, and git would take it for changed.
func (p Preparation) rewrite(store git.Store, retimed times, changes []git.Change) (map[string]*unix.Stat_t, error) {
	root, err := os.OpenRoot(p.path(WorkspaceDir))
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var same []string
	isChanged := newFolderSet(git.Paths(changes))
	for name := range retimed {
		if info, err := root.Lstat(name); !isChanged[name] && err == nil && !info.IsDir() && root.Remove(name) == nil {
			same = append(same, name)
		}
	}
	repo := store.InWorkTree(root.Name())
	if len(same) > 0 {
		err = repo.WithIndex(p.Base+"/index").Run(git.Terminated(same, 0), nil, "checkout-index", "-z", "--stdin")
	}
	changes = slices.DeleteFunc(slices.Clone(changes), func(c git.Change) bool { return c.NewMode == git.Absent })
	if only := store.Dir + "/changed-index"; err == nil && len(changes) > 0 {
		defer os.Remove(only)
		err = repo.WithIndex(only).UpdateIndex(git.IndexInfo(changes))
		if err == nil {
			err = repo.WithIndex(only).Run(nil, nil, "checkout-index", "--force", "--all")
		}
	}
	if err != nil {
		return nil, err
	}
	return retimed.setEach(root.Name(), append(same, git.Paths(changes)...))
}

// newFolderIn reports whether a folder above name has to be made anew, and so loses what it holds.
func newFolderIn(wanted, base map[string]identity, name string) bool {
	for dir := filepath.Dir(name); wanted[dir] != (identity{}); dir = filepath.Dir(dir) {
		if wanted[dir] != base[dir] {
			return true
		}
	}
	return false
}

// remove also removes the folders that were there only to lead to one of names.
func remove(dir string, names []string, borrowed map[string]identity) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, name := range slices.Backward(slices.Sorted(slices.Values(names))) {
		if err := root.RemoveAll(name); err != nil {
			return err
		}
		for name = filepath.Dir(name); name != "." && borrowed[name] == (identity{}) && root.Remove(name) == nil; {
			name = filepath.Dir(name)
		}
	}
	return nil
}
