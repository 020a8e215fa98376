package worktree

import (
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/cache"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// Writing a workspace takes most of a short run's time, so the next run takes over the
// files that no agent has touched. Before the command starts, the inode and the change time
// of each file and folder are recorded where the command cannot see them. Any write, link,
// rename or change of attributes moves the change time, and the command cannot set it.

const (
	// minReusable is the number of files below which writing them is as quick as checking them.
	minReusable = 256
	// The files in ReusableDir, beside the workspace.
	inventoryName, indexName = "inventory", "index"
	// hashesName is in StoreDir.
	hashesName = "qubicle/hashes"
)

// source identifies the content that a path is to have: a git object, a file of the
// user's, or just a folder.
type source struct {
	Mode uint32
	Blob string
	Kind git.Mode
	// These identify a borrowed file. Its change time would not do, because pnpm moves that
	// whenever it links the file into another project.
	Inode                uint64
	Born, Modified, Size int64
	Unique               string
}

func (s source) isFolder() bool { return s.Mode&unix.S_IFMT == unix.S_IFDIR }

// known is a path of the workspace as it was when it had the content of Source.
type known struct {
	Source source
	snapshot.Stamp
}

// inventory has what is known about the workspace, by path.
type inventory map[string]known

func trackedSources(store git.Store, tree string, modified times) (map[string]source, error) {
	sources := map[string]source{}
	return sources, store.EachEntry(tree, func(e git.Entry) {
		if e.Mode == git.Folder {
			sources[e.Path] = source{Mode: unix.S_IFDIR | 0o777}
		} else {
			sources[e.Path] = source{Blob: e.ID, Kind: e.Mode, Modified: modified[e.Path]}
		}
	})
}

func addBorrowedSources(sources map[string]source, entries []folders.Entry) {
	settled, unique := snapshot.Settled(), rand.Text()
	for _, e := range entries {
		switch {
		case e.IsFolder():
			sources[e.Path] = source{Mode: e.Mode&(unix.S_IFMT|0o777) | 0o700}
		case max(e.Born, e.Modified.Nano()) < settled:
			sources[e.Path] = source{Mode: e.Mode, Inode: e.Inode, Born: e.Born, Modified: e.Modified.Nano(), Size: e.Size}
		default:
			sources[e.Path] = source{Unique: unique}
		}
	}
}

// reuse moves into the empty workspace what is wanted of EarlierDir, and returns what it has moved.
func (p Preparation) reuse(wanted map[string]source) (inventory, error) {
	before, err := readInventory(p.path(EarlierDir))
	if err != nil {
		return inventory{}, nil //nolint:nilerr // there is nothing to reuse
	}
	present, err := moveUntouched(p.Dir, EarlierDir+"/"+WorkspaceDir, WorkspaceDir, before, func(name string) source { return wanted[name] })
	if err == nil {
		err = os.Rename(p.path(EarlierDir+"/"+indexName), p.path(StoreDir+"/index"))
	}
	if err != nil { // a fresh workspace is as good
		present, err = inventory{}, errors.Join(fsutil.RemoveAll(p.path(WorkspaceDir)), os.Mkdir(p.path(WorkspaceDir), 0o777))
	}
	return present, errors.Join(err, fsutil.RemoveAll(p.path(EarlierDir)))
}

// record completes the inventory of a workspace that has just been written, and saves it.
func (p Preparation) record(wanted map[string]source, present inventory) error {
	var newest int64
	hashes := snapshot.Hashes{}
	for name, from := range wanted {
		var stat unix.Stat_t
		if _, stamped := present[name]; !stamped || from.isFolder() {
			if unix.Lstat(p.Dir+"/"+WorkspaceDir+"/"+name, &stat) == nil { // a borrowed file may have vanished
				present[name] = known{from, snapshot.StampOf(&stat)}
			}
		}
		newest = max(newest, present[name].Changed)
		if from.Blob != "" {
			hashes[present[name].Stamp] = from.Blob
		}
	}
	dir := p.path(ReusableDir)
	index, err := os.ReadFile(p.path(StoreDir + "/index"))
	if err == nil {
		err = errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, indexName), index, 0o600), present.save(dir))
	}
	// The command must not start while a change would still get the time that was recorded.
	for deadline := time.Now().Add(3 * time.Second); err == nil; time.Sleep(time.Millisecond) {
		var stat unix.Stat_t
		err = errors.Join(os.Chmod(dir, 0o700), unix.Lstat(dir, &stat))
		if err == nil && stat.Ctim.Nano() > newest {
			_ = hashes.Save(cache.Entry{Path: p.path(StoreDir + "/" + hashesName)}) // without it, every file is read at the end
			return nil
		} else if time.Now().After(deadline) { // the clock has been set back
			break
		}
	}
	return os.RemoveAll(dir) // the workspace is then not reused
}

// Tidy moves what the agent has left untouched into ReusableDir, so that nothing of its work
// outlives the run there. It must run in a sandbox, after the agent's last process has ended.
func Tidy(dir string) error {
	reusable := filepath.Join(dir, ReusableDir)
	before, err := readInventory(reusable)
	if err == nil {
		err = os.Mkdir(filepath.Join(reusable, WorkspaceDir), 0o777)
	}
	if err != nil {
		return err
	}
	after, err := moveUntouched(dir, WorkspaceDir, ReusableDir+"/"+WorkspaceDir, before, func(name string) source { return before[name].Source })
	if err != nil {
		return err
	}
	return after.save(reusable)
}

func readInventory(dir string) (inv inventory, err error) {
	f, err := os.Open(filepath.Join(dir, inventoryName))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	err = gob.NewDecoder(f).Decode(&inv)
	return inv, err
}

func (inv inventory) save(dir string) error {
	f, err := os.Create(filepath.Join(dir, inventoryName))
	if err != nil {
		return err
	}
	return errors.Join(gob.NewEncoder(f).Encode(inv), f.Close())
}

// mover moves the untouched part of one folder into another. Its paths are relative to root.
type mover struct {
	root          *snapshot.Folder
	from, to      string
	before, after inventory
	wanted        func(name string) source
	discarded     int
}

// moveUntouched moves every entry that is as in before, and still wanted, into the empty
// folder to. All else ends up below from. Nothing else may be writing to either.
func moveUntouched(dir, from, to string, before inventory, wanted func(name string) source) (inventory, error) {
	root, err := snapshot.OpenFolder(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	m := mover{root: root, from: from, to: to, before: before, after: make(inventory, len(before)), wanted: wanted}
	if err := os.Chmod(m.abs(from), 0o700); err != nil {
		return m.after, err
	}
	return m.after, m.visit(from, "")
}

func (m *mover) abs(name string) string { return m.root.Root + "/" + name }

// visit handles the content of the folder that is now at dir, and whose paths in the workspace start with prefix.
func (m *mover) visit(dir, prefix string) error {
	entries, err := folders.Read(m.root, dir)
	if err != nil {
		return err
	}
	inPlace := dir+"/" == m.to+"/"+prefix
	for _, e := range entries {
		name := prefix + e.Path[len(dir)+1:]
		was, isKnown := m.before[name]
		untouched := was.Stamp == e.Stamp
		switch {
		case !isKnown || was.Source != m.wanted(name) || was.Source.isFolder() != e.IsFolder() || !untouched && !e.IsFolder():
			if inPlace {
				_, err = m.discard(e)
			}
		case inPlace && !e.IsFolder():
			m.after[name] = was
		default:
			err = m.keep(e, name, was.Source, untouched)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// keep brings a file or folder to its place. A folder that was touched may have new
// attributes, so a new one takes over its content.
func (m *mover) keep(e folders.Entry, name string, from source, untouched bool) (err error) {
	destination := m.to + "/" + name
	content := destination
	switch {
	case !untouched:
		content, err = m.discard(e)
		if err == nil {
			err = os.Mkdir(m.abs(destination), fs.FileMode(from.Mode&0o777))
		}
	case e.Path != destination:
		err = os.Rename(m.abs(e.Path), m.abs(destination))
	}
	if err == nil && e.IsFolder() {
		err = m.visit(content, name+"/")
	}
	var stat unix.Stat_t
	if err == nil {
		err = unix.Lstat(m.abs(destination), &stat)
	}
	m.after[name] = known{from, snapshot.StampOf(&stat)}
	return err
}

// discard moves e out of the way, and returns where it is then.
func (m *mover) discard(e folders.Entry) (string, error) {
	if e.IsFolder() { // which must be writable to be moved
		if err := os.Chmod(m.abs(e.Path), 0o700); err != nil {
			return "", err
		}
	}
	if !fsutil.Within(e.Path, m.to) {
		return e.Path, nil
	}
	m.discarded++
	aside := fmt.Sprintf("%s/.discarded-%d", m.from, m.discarded)
	return aside, unix.Renameat2(unix.AT_FDCWD, m.abs(e.Path), unix.AT_FDCWD, m.abs(aside), unix.RENAME_NOREPLACE)
}
