package apply

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/workspace"
)

// writer changes files through descriptors of folders that were opened without
// following links, so no write can leave the project.
type writer struct {
	folder *workspace.Folder
	// restore has the modes to give back. Folders in it are never pruned.
	restore map[string]uint32
	// cwd is not pruned either: the user's shell stands in it.
	cwd string
}

func (s *Site) newWriter(restore []runs.Permission) writer {
	w := writer{folder: s.folder, restore: map[string]uint32{}}
	for _, p := range restore {
		w.restore[string(p.Path)] = p.Mode
	}
	if cwd, err := os.Getwd(); err == nil {
		w.cwd, _ = filepath.Rel(s.folder.Root, fsutil.Real(cwd))
	}
	return w
}

// write makes moves in two steps. First every new file is written in full under
// another name, which is where a full disk or a missing permission shows. Then
// only removals and renames are left.
func (s *Site) write(moves []git.Change, restore []runs.Permission) error {
	w := s.newWriter(restore)
	var arriving []git.Change
	var ids []string
	for _, c := range moves {
		if c.NewMode != git.Absent {
			if !git.SafePath(c.Path, c.NewMode) {
				return fmt.Errorf("%s is a forbidden path", untrusted.Name(c.Path))
			}
			arriving, ids = append(arriving, c), append(ids, c.NewID)
		}
	}
	staged := make([]string, len(arriving))
	err := s.store.Blobs(ids, func(i int, content io.Reader) (err error) {
		staged[i], err = w.stage(arriving[i], content)
		return cannot("write", arriving[i].Path, err)
	})
	if err != nil {
		return err
	}
	current, err := s.current(moves)
	if err != nil {
		return err
	}
	for i, c := range moves {
		if !same(current[i], c.Old()) {
			return failure.Hint(fmt.Errorf("%s was changed just now", untrusted.Name(c.Path)), "try again")
		}
	}

	for _, c := range moves {
		if c.NewMode == git.Absent {
			if err := w.remove(c.Path, 0); err != nil {
				return cannot("remove", c.Path, err)
			}
			w.prune(c.Path)
		}
	}
	for i, c := range arriving {
		if err := w.place(staged[i], c); err != nil {
			return cannot("write", c.Path, err)
		}
	}
	return nil
}

func cannot(verb, name string, err error) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno // the rest would name the staged file
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %w", verb, untrusted.Name(name), err)
}

// stagedName can be worked out again after a crash.
func stagedName(name string) string {
	return fmt.Sprintf(".qubicle-%.10x.tmp", sha256.Sum256([]byte(name)))
}

// unstage removes staged files, in whichever folder they were put.
func (s *Site) unstage(moves []git.Change) {
	w := s.newWriter(nil)
	for _, c := range moves {
		for name := range workspace.Lineage(c.Path) {
			_ = w.remove(path.Join(path.Dir(name), stagedName(c.Path)), 0) // at most one exists
		}
	}
}

// in calls do with the folder that holds name, and the last part of name.
func (w writer) in(name string, do func(dir int, base string) error) error {
	dir, err := w.folder.Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return do(dir, path.Base(name))
}

func (w writer) remove(name string, flags int) error {
	return w.in(name, func(dir int, base string) error { return unix.Unlinkat(dir, base, flags) })
}

// prune removes the folders above name that are now empty.
func (w writer) prune(name string) {
	for dir := range workspace.Parents(name) {
		if _, keep := w.restore[dir+"/"]; keep || dir == w.cwd {
			return
		}
		if err := w.remove(dir, unix.AT_REMOVEDIR); err != nil && !errors.Is(err, unix.ENOENT) {
			return
		}
	}
}

// stage writes content into the nearest folder that exists above its place.
func (w writer) stage(c git.Change, content io.Reader) (staged string, err error) {
	staged = stagedName(c.Path)
	for dir := range workspace.Parents(c.Path) {
		if info, _ := w.folder.Lstat(dir); info.Mode == git.Folder {
			staged = path.Join(dir, staged)
			break
		}
	}
	return staged, w.in(staged, func(dir int, base string) error {
		if c.NewMode == git.Symlink {
			target, err := io.ReadAll(content)
			if err != nil {
				return err
			}
			return unix.Symlinkat(string(target), dir, base)
		}
		mode, exactly := w.mode(c)
		fd, err := unix.Openat(dir, base, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode&0o777)
		if err != nil {
			return err
		}
		f := os.NewFile(uintptr(fd), base)
		_, err = io.Copy(f, content)
		if exactly {
			_ = unix.Fchmod(fd, mode) // some file systems have no modes
		}
		return errors.Join(err, f.Close())
	})
}

// mode keeps a file's permissions but for the executable bits. A new file's are
// left to the umask.
func (w writer) mode(c git.Change) (mode uint32, exactly bool) {
	if mode, exactly = w.restore[c.Path]; !exactly {
		info, _ := w.folder.Lstat(c.Path)
		if mode, exactly = 0o666, info.Mode.Regular(); exactly {
			mode = info.Stat.Mode & 0o777
		}
	}
	switch executable := c.NewMode == git.Executable; {
	case executable == (mode&0o100 != 0):
	case executable:
		mode |= 0o100 | mode&0o044>>2
	default:
		mode &^= 0o111
	}
	return mode, exactly
}

func (w writer) place(staged string, c git.Change) error {
	if c.OldMode == git.Absent {
		for _, dir := range slices.Backward(slices.Collect(workspace.Parents(c.Path))) {
			if err := w.mkdir(dir); err != nil {
				return err
			}
		}
		if err := w.removeEmpty(c.Path); err != nil {
			return err
		}
	}
	return w.in(staged, func(from int, fromBase string) error {
		return w.in(c.Path, func(to int, toBase string) error { return unix.Renameat(from, fromBase, to, toBase) })
	})
}

func (w writer) mkdir(name string) error {
	return w.in(name, func(dir int, base string) error {
		mode, restored := w.restore[name+"/"]
		if !restored {
			mode = 0o777
		}
		if err := unix.Mkdirat(dir, base, mode); !errors.Is(err, unix.EEXIST) {
			return err
		}
		return nil
	})
}

// removeEmpty clears a new file's place of empty folders. Anything else there
// is an error: on a file system that ignores case, it is another file.
func (w writer) removeEmpty(name string) error {
	info, err := w.folder.Lstat(name)
	if err != nil || info.Mode == git.Absent {
		return err
	}
	if info.Mode != git.Folder {
		return unix.EEXIST
	}
	children, err := w.folder.Names(name)
	for _, child := range children {
		err = errors.Join(err, w.removeEmpty(path.Join(name, child)))
	}
	if err != nil {
		return err
	}
	return w.remove(name, unix.AT_REMOVEDIR)
}
