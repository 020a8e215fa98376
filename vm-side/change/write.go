package change

import (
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
	"qubicle/vm-side/git/snapshot"
)

// writer changes files through descriptors of folders that were opened without
// following links, so no write can leave the folder.
type writer struct {
	folder *snapshot.Folder
	// restore has the modes to set, by path. prune never removes a folder that is in it.
	restore map[string]uint32
	// cwd is the current folder of the user's shell, which prune does not remove either.
	cwd string
	// copiedModes has the mode that each replaced file had when its new version was staged.
	copiedModes map[string]uint32

	format git.Format
	buffer []byte
}

func (e Editor) newWriter(restore []Permission) writer {
	w := writer{folder: e.Folder, restore: map[string]uint32{}, copiedModes: map[string]uint32{},
		format: e.Store.Format, buffer: make([]byte, 128<<10)}
	for _, p := range restore {
		w.restore[string(p.Path)] = p.Mode
	}
	if cwd, err := os.Getwd(); err == nil {
		w.cwd, _ = filepath.Rel(e.Folder.Root, fsutil.Real(cwd))
	}
	return w
}

// write applies the moves of m to the folder. It first writes every new file in full
// under a temporary name, so a full disk or a missing permission is found before anything
// changes. After that it only renames and removes files.
func (e Editor) write(m *Merged, restore []Permission) error {
	w := e.newWriter(restore)
	staged, err := e.stageAll(w, m.Moves)
	if err != nil {
		return err
	}
	e.Journal.Staging, e.Journal.Swapping = false, &m.Transition
	if err := e.Save(); err != nil {
		return err
	}

	var deleted, replaced []displaced
	for _, c := range m.Moves {
		if c.OldMode == git.Absent {
			continue
		}
		d, err := w.displace(c, staged[c.Path])
		if err != nil {
			return err
		}
		if c.NewMode == git.Absent {
			deleted = append(deleted, d)
		} else {
			replaced = append(replaced, d)
		}
	}
	for _, d := range deleted { // first, because a new file may replace an emptied folder
		if err := w.discard(d); err != nil {
			return err
		}
		w.prune(d.change.Path)
	}
	for _, c := range m.Moves {
		if c.OldMode != git.Absent {
			continue
		}
		if err := w.create(staged[c.Path], c.Path); errors.Is(err, unix.EEXIST) {
			return failure.Hint(fmt.Errorf("%s %w", untrusted.Name(c.Path), ErrChanged),
				"your file is safe; try again, unless this file system ignores case and has the name in another spelling")
		} else if err != nil {
			return cannot("write", c.Path, err)
		}
	}
	for _, d := range replaced {
		if err := w.discard(d); err != nil {
			return err
		}
	}
	return nil
}

// stageAll returns the temporary name of each file that moves create or replace.
func (e Editor) stageAll(w writer, moves []git.Change) (map[string]string, error) {
	var incoming []git.Change
	var ids []string
	for _, c := range moves {
		if c.NewMode == git.Absent {
			continue
		}
		if !git.SafePath(c.Path, c.NewMode) {
			return nil, fmt.Errorf("%s is a forbidden path", untrusted.Name(c.Path))
		}
		incoming, ids = append(incoming, c), append(ids, c.NewID)
	}
	staged := map[string]string{}
	return staged, e.Store.Blobs(ids, func(i int, content io.Reader) (err error) {
		staged[incoming[i].Path], err = w.stage(incoming[i], content)
		return cannot("write", incoming[i].Path, err)
	})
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
	for dir := range fsutil.Parents(name) {
		if _, keep := w.restore[dir+"/"]; keep || dir == w.cwd {
			return
		}
		if err := w.remove(dir, unix.AT_REMOVEDIR); err != nil && !errors.Is(err, unix.ENOENT) {
			return
		}
	}
}

// stage writes content to a temporary file in the nearest existing parent folder of
// c.Path.
func (w writer) stage(c git.Change, content io.Reader) (staged string, err error) {
	staged = temporaryName(".", c.Path, stagedSuffix)
	for dir := range fsutil.Parents(c.Path) {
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
		if c.OldMode != git.Absent {
			// File systems do this for a rename over a file, but not for an exchange.
			// Without it, a power cut could leave the file empty.
			_ = unix.SyncFileRange(fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE)
		}
		return errors.Join(err, f.Close())
	})
}

// mode returns the permissions for the new version of a file. An existing file keeps its
// permissions, except for the executable bits. For a new file exactly is false, and the
// umask applies.
func (w writer) mode(c git.Change) (mode uint32, exactly bool) {
	mode, exactly = w.restore[c.Path]
	if !exactly {
		info, _ := w.folder.Lstat(c.Path)
		mode, exactly = 0o666, info.Mode.Regular()
		if exactly {
			mode, w.copiedModes[c.Path] = info.Stat.Mode&0o777, info.Stat.Mode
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

// create renames a staged file to name, and fails with EEXIST if that name is taken.
func (w writer) create(staged, name string) error {
	for _, dir := range slices.Backward(slices.Collect(fsutil.Parents(name))) {
		if err := w.mkdir(dir); err != nil {
			return err
		}
	}
	if err := w.removeEmpty(name); err != nil {
		return err
	}
	return w.move(staged, name)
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

// removeEmpty removes the empty folders at and below name. It returns EEXIST if it finds
// anything else, which on a case-insensitive file system may be a different file.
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
