package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/pattern"
)

// place is a name in an open folder.
type place struct {
	dir  int
	name string
}

func (p place) spare() place { return place{p.dir, ".qubicle-" + rand.Text()} }

var spareName = pattern.Lazy(`(^|/)\.qubicle-[A-Z2-7]{26}(/|$)`)

// IsSpare reports whether a path lies in a folder that exists only during a rename.
func IsSpare(path string) bool {
	return strings.Contains(path, ".qubicle-") && spareName().MatchString(path)
}

func (p place) rename(to place, flags uint) error {
	return unix.Renameat2(p.dir, p.name, to.dir, to.name, flags)
}

func (p place) stat() (stat unix.Statx_t, isFolder bool) {
	err := unix.Statx(p.dir, p.name, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat)
	return stat, err == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// isWritable reports whether the job may change the folder that holds p.
func (p place) isWritable() bool { return unix.Faccessat(p.dir, ".", unix.W_OK|unix.X_OK, 0) == nil }

func (p place) link(to place) error { return unix.Linkat(p.dir, p.name, to.dir, to.name, 0) }

func (p place) open() (*os.File, error) {
	fd, err := unix.Openat(p.dir, p.name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), p.name), nil
}

func (p place) removeAll() {
	if root, err := os.OpenRoot(byDescriptor(p.dir)); err == nil {
		defer root.Close()
		_ = root.RemoveAll(p.name) // what remains comes back with the work
	}
}

// moveFolder renames a folder within an overlay. If the kernel cannot, the folder's twin, with a hard link
// to each file, takes the new name in one step. So a failure changes nothing, and no write is lost.
func moveFolder(from, to place, flags uint) error {
	if err := from.rename(to, flags); !errors.Is(err, unix.EXDEV) {
		return err
	}
	twin := to.spare()
	linked, err := makeTwin(from, twin)
	if err == nil {
		err = twin.rename(to, flags)
	}
	if err != nil {
		twin.removeAll()
		return err
	}
	return drain(from, to, linked)
}

// eachInBoth calls each for every entry of the folder from, with its place in the folder to.
func eachInBoth(from, to place, each func(from, to place) error) error {
	source, err := from.open()
	if err != nil {
		return err
	}
	defer source.Close()
	destination, err := to.open()
	if err != nil {
		return err
	}
	defer destination.Close()
	names, err := source.Readdirnames(-1)
	for _, name := range names {
		if problem := each(place{int(source.Fd()), name}, place{int(destination.Fd()), name}); !errors.Is(problem, unix.ENOENT) { // it may just have been deleted
			err = cmp.Or(err, problem)
		}
	}
	return err
}

// links says what makeTwin has made. For a file it has the inode numbers of both names, which differ in an overlay.
type links struct {
	old, made uint64
	modified  unix.StatxTimestamp
	inside    map[string]links
}

func makeTwin(from, to place) (l links, _ error) {
	stat, isFolder := from.stat()
	if !isFolder {
		err := from.link(to)
		old, _ := from.stat()
		made, _ := to.stat()
		if old.Btime == made.Btime { // or else the job has just deleted or replaced it
			l.old = old.Ino
		}
		l.made, l.modified = made.Ino, made.Mtime
		return l, err
	}
	l.inside = map[string]links{}
	err := unix.Mkdirat(to.dir, to.name, 0o700)
	if err == nil {
		err = eachInBoth(from, to, func(from, to place) (err error) {
			l.inside[from.name], err = makeTwin(from, to)
			return err
		})
	}
	if err != nil {
		return l, err
	}
	copyAttributes(byDescriptor(from.dir)+"/"+from.name, byDescriptor(to.dir)+"/"+to.name)
	times := []unix.Timespec{{Sec: stat.Atime.Sec, Nsec: int64(stat.Atime.Nsec)}, {Sec: stat.Mtime.Sec, Nsec: int64(stat.Mtime.Nsec)}}
	return l, errors.Join(to.chmod(uint32(stat.Mode)&0o7777), unix.UtimesNanoAt(to.dir, to.name, times, unix.AT_SYMLINK_NOFOLLOW))
}

// chmod follows no link.
func (p place) chmod(mode uint32) error {
	folder, err := p.open()
	if err != nil {
		return err
	}
	defer folder.Close()
	return unix.Fchmod(int(folder.Fd()), mode)
}

func copyAttributes(from, to string) {
	const largest = 64 << 10
	if size, _ := unix.Llistxattr(from, nil); size <= 0 {
		return
	}
	names, value := make([]byte, largest), make([]byte, largest)
	size, _ := unix.Llistxattr(from, names)
	for name := range strings.SplitSeq(string(names[:max(size, 0)]), "\x00") {
		if size, err := unix.Lgetxattr(from, name, value); err == nil {
			_ = unix.Lsetxattr(to, name, value[:size], 0) // some are the system's own
		}
	}
}

// drain removes what has a twin, and does to the twin what the job has done since. The job finds a folder closed from when that begins.
func drain(from, twin place, l links) error {
	old, isFolder := from.stat()
	made, hasFolder := twin.stat()
	switch {
	case !isFolder && (old.Ino == made.Ino || old.Ino == l.old && made.Ino == l.made):
		return unix.Unlinkat(from.dir, from.name, 0)
	case !isFolder || !hasFolder:
		if err := moveFolder(from, twin, 0); !errors.Is(err, unix.ESTALE) { // which says that they are one file after all
			return err
		}
		return unix.Unlinkat(from.dir, from.name, 0)
	}
	err := from.chmod(0)
	for isEmpty := false; err == nil && !isEmpty; { // a call that had got in before can still add a file
		err = eachInBoth(from, twin, func(from, twin place) error {
			err := drain(from, twin, l.inside[from.name])
			if err == nil {
				delete(l.inside, from.name)
			}
			return err
		})
		isEmpty = !errors.Is(unix.Unlinkat(from.dir, from.name, unix.AT_REMOVEDIR), unix.ENOTEMPTY)
	}
	if err != nil {
		return err
	}
	return removeTwins(twin, l.inside)
}

// removeTwins deletes from a folder the twins of files that the job has deleted, unless it has written to them since.
func removeTwins(folder place, deleted map[string]links) error {
	if len(deleted) == 0 {
		return nil
	}
	dir, err := folder.open()
	if err != nil {
		return err
	}
	defer dir.Close()
	for name, l := range deleted {
		twin := place{int(dir.Fd()), name}
		if now, _ := twin.stat(); now.Ino == l.made && now.Mtime == l.modified {
			_ = unix.Unlinkat(twin.dir, twin.name, 0) // the job may have been quicker
		}
	}
	return nil
}
