package private

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/cache"
	"qubicle/internal/version"
	"qubicle/vm-side/git/snapshot"
)

// Reading all of /usr, or of a large toolchain, takes longer than a run. Adding, removing or
// renaming an entry moves its folder's change time, so a search of a large folder is saved, and
// the next one reads only the folders whose time has moved.
const (
	// worthSaving is the number of entries from which a search is saved. One in a folder that only
	// root can change counts for rootWeight, since it is less likely to change unnoticed.
	worthSaving, rootWeight = 2000, 10
	// alwaysRead is how many entries near the top are read all the same. A change of mode does
	// not move the folder's time.
	alwaysRead = 500
	// checkedDepth is how far down the times of the system's folders are checked beyond those, if
	// only root can change them.
	checkedDepth = 2
	// parallelDepth is how far down subfolders are visited side by side.
	parallelDepth = 2
	// maxAge bounds how long a change that is missed in one of those two ways goes unnoticed.
	maxAge = 24 * time.Hour
)

// settled is a variable so that tests need not wait for it.
var settled = snapshot.Settled

// savedSearch is the content of a file in the cache.
type savedSearch struct {
	Began time.Time
	Top   *searched
}

// searched is what was found in one folder.
type searched struct {
	Name string
	// Stamp is the zero value if the folder has to be read again.
	Stamp   snapshot.Stamp
	Entries int
	Private []string
	// Folders are the subfolders to check next time.
	Folders []*searched
}

type search struct {
	Rule
	skipped []string
	settled int64
	// unsaved counts the entries that had to be read, in folders that need not be read again.
	unsaved atomic.Int64

	mu    sync.Mutex
	found []string
}

// Search returns the private files and folders below top that this user can read. It does not
// enter the folders in skipped.
func (r Rule) Search(top string, skipped ...string) []string {
	file := cache.Usual.For("private", version.Version, r, os.Getuid(), top)
	saved, needed := load(file.Path), int64(1)
	if saved.Top == nil {
		saved, needed = savedSearch{time.Now(), &searched{}}, worthSaving
	}
	s := search{Rule: r, skipped: skipped, settled: settled()}
	s.visit(top, saved.Top, 0, alwaysRead)
	var encoded bytes.Buffer
	if s.unsaved.Load() >= needed && gob.NewEncoder(&encoded).Encode(saved) == nil {
		_ = file.Save(encoded.Bytes()) // a failure only costs time
	}
	slices.Sort(s.found)
	return slices.DeleteFunc(s.found, func(path string) bool { return !isReadable(path) })
}

func load(file string) (saved savedSearch) {
	data, err := os.ReadFile(file)
	if err != nil || gob.NewDecoder(bytes.NewReader(data)).Decode(&saved) != nil || time.Since(saved.Began).Abs() > maxAge {
		return savedSearch{}
	}
	return saved
}

// visit brings known up to date, and reports whether the next search must check it. It reads
// at most allowance entries of folders that seem unchanged, besides those with something private.
func (s *search) visit(dir string, known *searched, depth, allowance int) (check bool) {
	var stat unix.Stat_t
	if depth > 0 && slices.Contains(s.skipped, dir) || unix.Lstat(dir, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		return true
	}
	if depth > 0 && s.isNarrow(fs.FileMode(stat.Mode)) { // it has been locked since its own folder was read
		s.add(dir)
		return true
	}
	onlyRoot := s.system && (stat.Uid == 0 || int(stat.Uid) != os.Getuid()) && stat.Mode&(unix.S_IWGRP|unix.S_IWOTH) == 0
	stamp, before := snapshot.StampOf(&stat), *known
	if changed := stamp != known.Stamp; changed || known.Entries <= allowance || len(known.Private) > 0 {
		s.read(dir, known, changed)
		if stat.Ctim.Nano() < s.settled {
			known.Stamp = stamp
		}
		if known.Stamp != before.Stamp || !slices.Equal(known.Private, before.Private) {
			weight := 1
			if onlyRoot {
				weight = rootWeight
			}
			s.unsaved.Add(int64(weight * (1 + known.Entries)))
		}
	}
	for _, name := range known.Private {
		s.add(filepath.Join(dir, name))
	}
	s.visitFolders(dir, known, depth+1, max(0, allowance-known.Entries)/max(1, len(known.Folders)))
	return !onlyRoot || depth <= checkedDepth || allowance > 0 || len(known.Private)+len(known.Folders) > 0
}

func (s *search) add(path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found = append(s.found, path)
}

// visitFolders visits the subfolders of dir, and forgets those that need no checking.
func (s *search) visitFolders(dir string, known *searched, depth, allowance int) {
	var visiting sync.WaitGroup
	for i, inner := range known.Folders {
		visit := func() {
			if !s.visit(dir+"/"+inner.Name, inner, depth, allowance) {
				known.Folders[i] = nil
			}
		}
		if depth <= parallelDepth && len(inner.Folders) > 0 {
			visiting.Go(visit)
		} else {
			visit()
		}
	}
	visiting.Wait()
	known.Folders = slices.DeleteFunc(known.Folders, func(inner *searched) bool { return inner == nil })
}

// read lists a folder again, and keeps what is known of its subfolders. Unless the folder has
// changed, it does not bring back those that need no checking.
func (s *search) read(dir string, known *searched, changed bool) {
	earlier := map[string]*searched{}
	for _, inner := range known.Folders {
		earlier[inner.Name] = inner
	}
	wasPrivate := known.Private
	*known = searched{Name: known.Name}
	entries, err := list(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // a command might still guess the names in it
		known.Private = []string{"."}
		return
	}
	judge := s.In(dir)
	known.Entries = len(entries)
	for _, e := range entries {
		switch {
		case judge.IsPrivate(e.name, e.mode):
			known.Private = append(known.Private, e.name)
		case earlier[e.name] != nil:
			known.Folders = append(known.Folders, earlier[e.name])
		case e.mode.IsDir() && (changed || slices.Contains(wasPrivate, e.name)):
			known.Folders = append(known.Folders, &searched{Name: e.name})
		}
	}
}

type entry struct {
	name string
	mode fs.FileMode
}

// list returns the entries of a folder, but for its links.
func list(dir string) (entries []entry, err error) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0) // os.Open takes five more system calls
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), dir)
	defer f.Close()
	listed, err := f.ReadDir(-1)
	if err != nil {
		return nil, err
	}
	for _, e := range listed {
		var stat unix.Stat_t
		if e.Type() != fs.ModeSymlink && unix.Fstatat(fd, e.Name(), &stat, unix.AT_SYMLINK_NOFOLLOW) == nil { // else it is gone
			entries = append(entries, entry{e.Name(), e.Type() | fs.FileMode(stat.Mode).Perm()})
		}
	}
	return entries, nil
}

// isReadable reports whether this user can get anything out of a file, a folder or a socket.
func isReadable(path string) bool {
	return unix.Access(path, unix.R_OK) == nil || unix.Access(path+"/", unix.X_OK) == nil || unix.Access(path, unix.W_OK) == nil
}
