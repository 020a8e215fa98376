package folders

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/git/snapshot"
)

// Copy copies entries from one folder into another, as create does. It clones the content
// where the file system can. SetFolderTimes should follow.
func Copy(from, to *snapshot.Folder, entries []Entry) error {
	var others []Entry
	for _, e := range entries {
		if !e.IsFolder() {
			others = append(others, e)
		} else if err := create(to, e, nil, ""); err != nil {
			return err
		}
	}
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for batch := range slices.Chunk(others, 256) {
		group.Go(func() error {
			for _, e := range batch {
				content, target, err := open(from, &e)
				if err == nil {
					err = create(to, e, content, target)
					content.Close()
				} else if isGone(err) {
					continue
				}
				if err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// CopyAll copies the content of one folder into another.
func CopyAll(source, destination string) error {
	return copyListed(source, destination, func(from *snapshot.Folder) ([]Entry, error) { return List(from, ".", new(Unlimited), nil) })
}

// CopyPublic is CopyAll without what is private, whose paths it returns.
func CopyPublic(source, destination string) (leftOut []string, err error) {
	err = copyListed(source, destination, func(from *snapshot.Folder) (entries []Entry, err error) {
		entries, leftOut, err = ListPublic(from, ".", new(Unlimited), nil)
		return entries, err
	})
	return Absolute(source, leftOut), err
}

// Absolute returns the paths of names below dir.
func Absolute(dir string, names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, path.Join(dir, name))
	}
	return paths
}

func copyListed(source, destination string, list func(*snapshot.Folder) ([]Entry, error)) error {
	from, err := snapshot.OpenFolder(source)
	if err != nil {
		return err
	}
	defer from.Close()
	to, err := snapshot.OpenFolder(destination)
	if err != nil {
		return err
	}
	defer to.Close()
	entries, err := list(from)
	if err == nil {
		err = Copy(from, to, entries)
	}
	if err != nil {
		return err
	}
	return SetFolderTimes(to, entries)
}

// WriteFile makes a file, as create does.
func WriteFile(root *snapshot.Folder, name, content string) error {
	e := Entry{Path: name, Mode: unix.S_IFREG | 0o644, Size: int64(len(content)), Modified: unix.Timespec{Nsec: unix.UTIME_NOW}}
	return create(root, e, strings.NewReader(content), "")
}

// create makes e, with the folders above it. It does nothing if the path is taken, or lies
// below a file or a link. The owner can always change a folder that it makes.
func create(root *snapshot.Folder, e Entry, content io.Reader, target string) error {
	dir, name := path.Dir(e.Path), path.Base(e.Path)
	parent, err := root.Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	if errors.Is(err, fs.ErrNotExist) && dir != "." {
		if err := create(root, Entry{Path: dir, Mode: unix.S_IFDIR | 0o777}, nil, ""); err != nil {
			return err
		}
		parent, err = root.Open(dir, unix.O_PATH|unix.O_DIRECTORY)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer unix.Close(parent)
	switch e.kind() {
	case unix.S_IFDIR:
		err = unix.Mkdirat(parent, name, e.Mode&0o777|0o700)
	case unix.S_IFLNK:
		err = unix.Symlinkat(target, parent, name)
	default:
		err = createFile(parent, name, e, content)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot create %s: %w", untrusted.Name(untrusted.Clip(e.Path, 200)), err)
	}
	return nil
}

func createFile(parent int, name string, e Entry, content io.Reader) error {
	fd, err := unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, e.Mode&0o777|0o400)
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), name)
	_, err = io.Copy(f, io.LimitReader(content, e.Size))
	// Python and build tools compare these times to find stale files.
	return errors.Join(err, f.Close(), setTime(parent, name, e))
}

func setTime(parent int, name string, e Entry) error {
	return unix.UtimesNanoAt(parent, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, e.Modified}, unix.AT_SYMLINK_NOFOLLOW)
}

// SetFolderTimes gives the folders among entries their times, which adding to them has changed.
func SetFolderTimes(root *snapshot.Folder, entries []Entry) error {
	for _, e := range entries {
		if !e.IsFolder() {
			continue
		}
		fd, err := root.Open(e.Path, unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			continue // its path was taken
		}
		var stat unix.Stat_t
		if unix.Fstat(fd, &stat) == nil && stat.Mtim != e.Modified {
			err = setTime(fd, ".", e)
		}
		unix.Close(fd)
		if err != nil {
			return err
		}
	}
	return nil
}
