package inplace

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"qubicle/internal/cache"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/review"
)

// Reading every folder of a large project takes far longer than a command. Adding, removing
// or renaming an entry moves its folder's change time, which no sandbox can set. So a scan keeps
// what it has found in each folder, and the next one reads only those whose time has moved.

// folder is what a scan needs to know about one folder.
type folder struct {
	// Stamp is the zero value if the folder has to be read every time.
	Stamp snapshot.Stamp
	// Entries has the subfolders, links, sockets and held names.
	Entries          []entry
	Bare, Unreadable bool
}

type entry struct {
	Name, Reason, Target string
	Kind                 fs.FileMode
}

// folders has the folders of the last scan, by their path from root.
type folders struct {
	root  string
	known map[string]*folder
	// watch, if set, is called for each folder before that is read or first relied on.
	watch   func(dir string)
	watched bool
	// unsaved counts the entries that had to be read, in folders that need not be read again.
	unsaved int
}

// worthSaving is the number of entries from which reading them takes longer than saving the list.
const worthSaving = 300

// keepChangeTimes are the file systems that are known to move a folder's change time.
var keepChangeTimes = []uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic}

const zfsMagic = 0x2fc12fc1

func (f *folders) saved() cache.Entry {
	return cache.Usual.For("folders", f.root, fsutil.Identity(f.root), review.HeldNames())
}

func loadFolders(root string) *folders {
	f := &folders{root: root}
	if data, err := os.ReadFile(f.saved().Path); err == nil {
		f.known = decodeFolders(string(data))
	}
	return f
}

// save reports no error, because a failure only costs time.
func (f *folders) save() {
	if f.unsaved >= worthSaving {
		f.unsaved = 0
		_ = f.saved().Save(encodeFolders(f.known))
	}
}

// update makes known describe the project as it is now.
func (f *folders) update() {
	root, err := unix.Open(f.root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		f.known = nil
		return
	}
	defer unix.Close(root)
	var top unix.Stat_t
	var system unix.Statfs_t
	reliable := unix.Fstat(root, &top) == nil && unix.Fstatfs(root, &system) == nil && slices.Contains(keepChangeTimes, uint32(system.Type))
	settled := snapshot.Settled()
	stampOf := func(dir string) (stamp snapshot.Stamp) {
		var stat unix.Stat_t
		if reliable && unix.Fstatat(root, dir, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil && stat.Dev == top.Dev && stat.Ctim.Nano() < settled {
			stamp = snapshot.StampOf(&stat)
		}
		return stamp
	}
	if f.watch != nil && !f.watched {
		for dir := range f.known {
			f.watch(dir)
		}
		f.watched = true
	}
	f.forgetChanged(stampOf)

	earlier := f.known
	f.known = make(map[string]*folder, len(earlier))
	var visit func(dir string)
	visit = func(dir string) {
		found := earlier[dir]
		if found == nil || found.Stamp == (snapshot.Stamp{}) {
			if f.watch != nil {
				f.watch(dir)
			}
			found = f.read(dir, stampOf(dir))
		}
		f.known[dir] = found
		for _, e := range found.Entries {
			if e.Kind.IsDir() && e.Reason == "" && e.Name != packageFolder {
				visit(below(dir, e.Name))
			}
		}
	}
	visit(".")
}

func below(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// forgetChanged takes the stamp from each folder that no longer has it.
func (f *folders) forgetChanged(stampOf func(dir string) snapshot.Stamp) {
	dirs := slices.Collect(maps.Keys(f.known))
	var checking sync.WaitGroup
	for part := range slices.Chunk(dirs, max(256, 1+len(dirs)/runtime.GOMAXPROCS(0))) {
		checking.Go(func() {
			for _, dir := range part {
				if found := f.known[dir]; found.Stamp != stampOf(dir) {
					found.Stamp = snapshot.Stamp{}
				}
			}
		})
	}
	checking.Wait()
}

// read reads a folder whose stamp has been taken already.
func (f *folders) read(dir string, stamp snapshot.Stamp) *folder {
	path := filepath.Join(f.root, dir)
	entries, err := os.ReadDir(path)
	if err != nil {
		return &folder{Unreadable: !errors.Is(err, fs.ErrNotExist) || fsutil.Exists(path)}
	}
	found := &folder{Stamp: stamp}
	if stamp != (snapshot.Stamp{}) {
		f.unsaved += 1 + len(entries)
	}
	found.Bare = git.LooksBare(func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	})
	if found.Bare && dir != "." {
		return found
	}
	for _, listed := range entries {
		e := entry{Name: listed.Name(), Reason: reasonForName(below(dir, listed.Name())), Kind: listed.Type()}
		switch e.Kind {
		case fs.ModeSocket:
			e.Reason = "a socket"
		case fs.ModeSymlink:
			e.Target, _ = os.Readlink(path + "/" + e.Name)
		}
		if e.Reason != "" || e.Kind.IsDir() || e.Kind == fs.ModeSymlink {
			found.Entries = append(found.Entries, e)
		}
	}
	return found
}

// The saved list has a checksum, and then fields that each end in a zero byte. Package gob
// would take longer to read it than the kernel takes to check it.

func encodeFolders(known map[string]*folder) []byte {
	var fields []byte
	for dir, found := range known {
		if found.Stamp == (snapshot.Stamp{}) {
			continue
		}
		fields = fmt.Appendf(fields, "%s\x00%d\x00%d\x00%t\x00%d\x00", dir, found.Stamp.Inode, found.Stamp.Changed, found.Bare, len(found.Entries))
		for _, e := range found.Entries {
			fields = fmt.Appendf(fields, "%s\x00%s\x00%s\x00%d\x00", e.Name, e.Reason, e.Target, e.Kind)
		}
	}
	return fmt.Appendf(nil, "%d\x00%s", crc32.ChecksumIEEE(fields), fields)
}

// decodeFolders returns nil for a damaged list.
func decodeFolders(data string) map[string]*folder {
	text := func() (field string) {
		field, data, _ = strings.Cut(data, "\x00")
		return field
	}
	number := func() uint64 {
		n, _ := strconv.ParseUint(text(), 10, 64) // the checksum covers it
		return n
	}
	if sum := number(); sum != uint64(crc32.ChecksumIEEE([]byte(data))) {
		return nil
	}
	known := make(map[string]*folder, len(data)/100)
	for data != "" {
		dir := text()
		found := &folder{Stamp: snapshot.Stamp{Inode: number(), Changed: int64(number())}, Bare: text() == "true"}
		for range min(number(), uint64(len(data))) {
			found.Entries = append(found.Entries, entry{text(), text(), text(), fs.FileMode(number())})
		}
		known[dir] = found
	}
	return known
}
