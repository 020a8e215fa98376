// Package folders lists, copies and archives whole folders that git does not track: those
// that a guest borrows, and those that a setup makes. An agent may have written them, so
// it never follows a link, in the source or in the destination.
package folders

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// Entry is a file, folder or link.
type Entry struct {
	Path string
	// Mode has the type and the permissions, as stat gives them.
	Mode     uint32
	Size     int64
	Modified unix.Timespec
	// Born is when the file was made, or else when it was last changed.
	Born int64
	snapshot.Stamp
}

// entryAt describes name in the folder dir, and calls it path.
func entryAt(dir int, name, path string) (Entry, error) {
	var s unix.Statx_t
	if err := unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &s); err != nil {
		return Entry{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	if s.Mask&unix.STATX_BTIME == 0 {
		s.Btime = s.Ctime
	}
	nanoseconds := func(t unix.StatxTimestamp) int64 { return t.Sec*1e9 + int64(t.Nsec) }
	return Entry{
		Path: path, Mode: uint32(s.Mode), Size: int64(s.Size), Modified: unix.Timespec{Sec: s.Mtime.Sec, Nsec: int64(s.Mtime.Nsec)},
		Born: nanoseconds(s.Btime), Stamp: snapshot.Stamp{Inode: s.Ino, Changed: nanoseconds(s.Ctime)},
	}, nil
}

// Stat describes path, or returns an Entry with no Mode if there is nothing that can be reached.
func Stat(root *snapshot.Folder, path string) Entry {
	dir, err := root.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return Entry{Path: path}
	}
	defer unix.Close(dir)
	e, _ := entryAt(dir, filepath.Base(path), path)
	e.Path = path
	return e
}

func (e Entry) kind() uint32 { return e.Mode & unix.S_IFMT }

// FileMode returns the mode of a file, a folder or a link.
func (e Entry) FileMode() fs.FileMode {
	return map[uint32]fs.FileMode{unix.S_IFDIR: fs.ModeDir, unix.S_IFLNK: fs.ModeSymlink}[e.kind()] | fs.FileMode(e.Mode).Perm()
}

// IsFolder reports whether e is a folder.
func (e Entry) IsFolder() bool { return e.kind() == unix.S_IFDIR }

// Unlimited has room for everything.
var Unlimited = runproto.Limits{Size: math.MaxInt64, Files: math.MaxInt}

// ErrTooLarge means that a folder does not fit into the room that is left.
var ErrTooLarge = errors.New("it is too large")

// List returns top, which may be a file, and the files, folders and links below it, each folder before its
// content. It leaves out what cannot be read and what skip, if set, names. It takes the
// rest from room.
func List(root *snapshot.Folder, top string, room *runproto.Limits, skip func(Entry) bool) ([]Entry, error) {
	info, err := root.Lstat(top)
	if err != nil || info.Mode != git.Folder && !info.Mode.Regular() {
		return nil, err
	}
	left := *room
	entries := []Entry{{Path: top, Mode: info.Stat.Mode, Modified: info.Stat.Mtim}}
	if info.Mode.Regular() {
		entries[0] = Stat(root, top)
		if !take(&left, entries[0]) {
			return nil, ErrTooLarge
		}
	}
	for next := 0; next < len(entries); {
		var dirs []string
		for ; next < len(entries) && len(dirs) < 64; next++ {
			if entries[next].IsFolder() {
				dirs = append(dirs, entries[next].Path)
			}
		}
		children, err := readAll(root, dirs)
		if err != nil {
			return nil, err
		}
		for _, e := range children {
			if !slices.Contains([]uint32{unix.S_IFREG, unix.S_IFDIR, unix.S_IFLNK}, e.kind()) || skip != nil && skip(e) {
				continue
			}
			if !take(&left, e) {
				return nil, ErrTooLarge
			}
			entries = append(entries, e)
		}
	}
	*room = left
	return entries, nil
}

// readAll is Read for several folders at once. It skips those that are gone.
func readAll(root *snapshot.Folder, dirs []string) ([]Entry, error) {
	var reading errgroup.Group
	reading.SetLimit(runtime.GOMAXPROCS(0))
	read := make([][]Entry, len(dirs))
	for i, dir := range dirs {
		reading.Go(func() (err error) {
			read[i], err = Read(root, dir)
			if isGone(err) {
				return nil
			}
			return err
		})
	}
	err := reading.Wait()
	return slices.Concat(read...), err
}

// take reports whether e fits into room.
func take(room *runproto.Limits, e Entry) bool {
	room.Files--
	if e.kind() == unix.S_IFREG {
		room.Size -= e.Size
	}
	return room.Files >= 0 && room.Size >= 0
}

// Read returns all that is directly in the folder dir.
func Read(root *snapshot.Folder, dir string) ([]Entry, error) {
	fd, err := root.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), dir)
	defer folder.Close()
	names, err := folder.Readdirnames(-1)
	entries, prefix := make([]Entry, 0, len(names)), strings.TrimPrefix(dir+"/", "./")
	for _, name := range names {
		if e, err := entryAt(fd, name, prefix+name); err == nil {
			entries = append(entries, e)
		} else if !errors.Is(err, fs.ErrNotExist) { // it may just have been deleted
			return nil, err
		}
	}
	return entries, err
}

// isGone reports whether err is about a path that the user could not open either.
func isGone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

// open returns the header of e and, for a file, its content. It returns fs.ErrNotExist if
// something else has taken the place of e.
func open(root *snapshot.Folder, e Entry) (header *archive.Header, content *os.File, err error) {
	header = &archive.Header{Typeflag: archive.Folder, Mode: int64(e.Mode & 0o777), ModTime: time.Unix(e.Modified.Unix())}
	switch e.kind() {
	case unix.S_IFDIR:
		return header, nil, nil
	case unix.S_IFLNK:
		header.Typeflag = archive.Symlink
		header.Linkname, err = root.Readlink(e.Path)
		return header, nil, err
	}
	fd, info, err := root.OpenRegular(e.Path)
	if err != nil {
		return nil, nil, err
	}
	header.Typeflag, header.Size = archive.File, info.Stat.Size
	return header, os.NewFile(uintptr(fd), e.Path), nil
}
