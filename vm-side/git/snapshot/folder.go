// Package snapshot turns a folder into a git tree of its raw bytes. The host uses
// it on the project, and the guest on the agent's work.
package snapshot

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"qubicle/vm-side/git"
)

// Folder opens the files below a root without ever following a link. If git lists d/f but
// d has since become a link to ~/.ssh, Folder reports that d/f does not exist.
type Folder struct {
	Root string
	fd   int
	// memory is nil unless Remember has been called.
	memory  *memory
	written openFiles
}

// OpenFolder opens root.
func OpenFolder(root string) (*Folder, error) {
	fd, err := unix.Open(root, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: root, Err: err}
	}
	return &Folder{Root: root, fd: fd}, nil
}

// Close releases the folder.
func (f *Folder) Close() { unix.Close(f.fd) }

// Open returns a descriptor for path. It returns ENOENT if a parent of path is a link or a
// file.
func (f *Folder) Open(path string, flags int) (int, error) {
	how := &unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	for {
		fd, err := unix.Openat2(f.fd, path, how)
		if errors.Is(err, unix.ENOSYS) { // as under gVisor
			fd, err = openStepwise(f.fd, path, int(how.Flags))
		}
		switch {
		case err == nil:
			return fd, nil
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR):
			err = unix.ENOENT
		}
		return -1, &fs.PathError{Op: "open", Path: path, Err: err}
	}
}

// openStepwise does what Open asks of openat2, one folder at a time.
func openStepwise(dir int, path string, flags int) (int, error) {
	first, rest, below := strings.Cut(path, "/")
	if first == ".." || first == "" {
		return -1, unix.EXDEV
	} else if !below {
		return unix.Openat(dir, first, flags, 0)
	}
	inner, err := unix.Openat(dir, first, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(inner)
	return openStepwise(inner, rest, flags)
}

// Special is the mode of a socket, device or pipe, which no tree can hold.
const Special git.Mode = "special"

// Info describes what is at a path.
type Info struct {
	Mode git.Mode // git.Absent if there is nothing
	Stat unix.Stat_t
}

// Lstat describes path.
func (f *Folder) Lstat(path string) (Info, error) {
	fd, err := f.Open(path, unix.O_PATH)
	if errors.Is(err, fs.ErrNotExist) {
		return Info{Mode: git.Absent}, nil
	}
	if err != nil {
		return Info{}, err
	}
	defer unix.Close(fd)
	return describe(fd)
}

// lstatAll is Lstat for many paths, on all processors.
func (f *Folder) lstatAll(paths []string) ([]Info, []error) {
	infos, errs := make([]Info, len(paths)), make([]error, len(paths))
	var looking sync.WaitGroup
	const chunk = 128
	for start := 0; start < len(paths); start += chunk {
		looking.Go(func() {
			open, fd := "", -1
			defer func() { unix.Close(fd) }()
			for i := start; i < min(start+chunk, len(paths)); i++ {
				dir, base := filepath.Split(paths[i])
				if dir != open {
					unix.Close(fd)
					open = dir
					fd, _ = f.Open(cmp.Or(strings.TrimSuffix(dir, "/"), "."), unix.O_PATH|unix.O_DIRECTORY) // Lstat reports the error
				}
				var stat unix.Stat_t
				if base != ".." && len(paths[i]) < unix.PathMax && unix.Fstatat(fd, base, &stat, unix.AT_SYMLINK_NOFOLLOW) == nil {
					infos[i] = infoOf(stat)
				} else {
					infos[i], errs[i] = f.Lstat(paths[i])
				}
			}
		})
	}
	looking.Wait()
	return infos, errs
}

func describe(fd int) (Info, error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return Info{}, err
	}
	return infoOf(stat), nil
}

func infoOf(stat unix.Stat_t) Info {
	info := Info{Special, stat}
	switch kind := info.Stat.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		info.Mode = git.Folder
	case kind == unix.S_IFLNK:
		info.Mode = git.Symlink
	case kind == unix.S_IFREG && info.Stat.Mode&unix.S_IXUSR != 0:
		info.Mode = git.Executable
	case kind == unix.S_IFREG:
		info.Mode = git.File
	}
	return info
}

// Readlink returns the target of the link at path.
func (f *Folder) Readlink(path string) (string, error) {
	target, _, err := f.readlink(path)
	return target, err
}

func (f *Folder) readlink(path string) (string, Info, error) {
	fd, err := f.Open(path, unix.O_PATH)
	if err != nil {
		return "", Info{}, err
	}
	defer unix.Close(fd)
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(fd, "", target)
	if err != nil {
		return "", Info{}, &fs.PathError{Op: "readlink", Path: path, Err: err}
	}
	info, err := describe(fd)
	info.Stat.Size = int64(n) // some file systems give another
	return string(target[:n]), info, err
}

// Names lists a folder.
func (f *Folder) Names(path string) ([]string, error) {
	fd, err := f.Open(path, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), filepath.Join(f.Root, path))
	defer dir.Close()
	return dir.Readdirnames(-1)
}

// OpenRegular returns a descriptor from which to read a regular file. It never waits for a
// pipe, and returns fs.ErrNotExist for a pipe, a folder or a link.
func (f *Folder) OpenRegular(path string) (int, Info, error) {
	fd, err := f.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return -1, Info{}, err
	}
	info, err := describe(fd)
	if err != nil || !info.Mode.Regular() {
		unix.Close(fd)
		return -1, Info{}, cmp.Or(err, fs.ErrNotExist)
	}
	return fd, info, nil
}

// content opens what git would store for path: a file's bytes or a link's
// target. The mode is git.Absent for anything else.
func (f *Folder) content(path string) (io.ReadCloser, Info, error) {
	fd, info, err := f.OpenRegular(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) {
		if target, info, err := f.readlink(path); err == nil {
			return io.NopCloser(strings.NewReader(target)), info, nil
		}
		return nil, Info{Mode: git.Absent}, nil
	}
	if err != nil {
		return nil, Info{Mode: git.Absent}, err
	}
	return descriptor(fd), info, nil
}

// descriptor reads a file without the cost of an os.File.
type descriptor int

func (d descriptor) Close() error { return unix.Close(int(d)) }

func (d descriptor) Read(p []byte) (int, error) {
	n, err := unix.Read(int(d), p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}
