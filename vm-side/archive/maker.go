package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/untrusted"
)

// Existing says how an entry is treated whose path is taken.
type Existing int

const (
	// Refuse fails. It also fails if the entry's folder is missing, so that nothing is made
	// which the policy has not seen.
	Refuse Existing = iota
	// Replace overwrites, as cp does. It makes missing folders, and follows links inside the root.
	Replace
	// Keep leaves the entry out, as it does one below a file or a link. It makes missing folders.
	Keep
)

// Style says how entries are made.
type Style struct {
	Existing Existing
	// FileMode, if set, turns a file's permissions in the archive into those that it is made
	// with. The umask applies in any case, and no entry gets an owner or a set-ID bit.
	FileMode func(fs.FileMode) fs.FileMode
	// FileTimes gives files their times.
	FileTimes bool
	// ExactFolders gives folders their times and permissions, but their owner can always change them.
	ExactFolders bool
}

// Maker makes entries below roots, one at a time.
type Maker struct {
	Style
	buffer  []byte
	folders []datedFolder
	// entered has the open folders from the root down to the last entry, each with its own name.
	// The next entry mostly lies in the same ones.
	entered []place
}

// place is a name below a root.
type place struct {
	root *os.Root
	name string
}

type datedFolder struct {
	place
	modified time.Time
}

// Make makes what header describes under a clean name. Content that is an *os.File is cloned
// where the file system can.
func (m *Maker) Make(root *os.Root, name string, header *Header, content io.Reader) error {
	if err := m.create(place{root, name}, header, content); err != nil {
		return cannotCreate(name, err)
	}
	return nil
}

// cannotCreate drops the names that package os puts into its errors, since they are not escaped.
func cannotCreate(name string, err error) error {
	if _, unread := errors.AsType[ReadError](err); unread {
		return err
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Errorf("cannot create %s: %w", untrusted.Name(untrusted.Clip(name, 200)), err)
}

func (m *Maker) create(at place, header *Header, content io.Reader) error {
	to, err := m.reach(at)
	if err != nil || to.root == nil {
		return err
	}
	switch header.Typeflag {
	case Folder:
		mode := fs.ModePerm
		if m.ExactFolders {
			mode = fs.FileMode(header.Mode).Perm() | 0o700
			m.folders = append(m.folders, datedFolder{at, header.ModTime})
		}
		if m.Existing == Replace {
			return to.root.MkdirAll(to.name, mode)
		}
		err = to.root.Mkdir(to.name, mode)
	case Symlink:
		if m.Existing == Replace {
			_ = to.root.Remove(to.name) // if something stays there, Symlink says so
		}
		err = to.root.Symlink(header.Linkname, to.name)
	case HardLink:
		err = at.root.Link(path.Clean(header.Linkname), at.name)
	default:
		err = m.createFile(to, header, content)
	}
	if m.Existing == Keep && errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func (m *Maker) createFile(to place, header *Header, content io.Reader) error {
	mode := fs.FileMode(header.Mode).Perm()
	if m.FileMode != nil {
		mode = m.FileMode(mode)
	}
	ifTaken := os.O_EXCL
	if m.Existing == Replace {
		ifTaken = os.O_TRUNC
	}
	f, err := to.root.OpenFile(to.name, os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK|ifTaken, mode) // a pipe may be in its place
	if err != nil {
		return err
	}
	w := io.Writer(f)
	if _, canClone := content.(*os.File); !canClone {
		w = struct{ io.Writer }{f} // hides ReadFrom, which would not use the buffer
	}
	if _, err := io.CopyBuffer(w, io.LimitReader(content, header.Size), m.buffer); err != nil {
		f.Close()
		return err
	}
	if err := f.Close(); err != nil || !m.FileTimes {
		return err
	}
	return to.root.Chtimes(to.name, time.Time{}, header.ModTime)
}

// SetFolderTimes comes last, because adding to a folder changes its time.
func (m *Maker) SetFolderTimes() error {
	for _, folder := range m.folders {
		to, err := m.reach(folder.place)
		if err == nil && to.root != nil {
			err = setFolderTime(to, folder.modified)
		}
		if err != nil {
			return cannotCreate(folder.name, err)
		}
	}
	return nil
}

func setFolderTime(at place, modified time.Time) error {
	info, err := at.root.Lstat(at.name)
	if err != nil || !info.IsDir() || info.ModTime().Equal(modified) {
		return err
	}
	return at.root.Chtimes(at.name, time.Time{}, modified)
}

// reach prepares the folders above an entry, and returns the way to it. Its root is nil if
// the entry is to be left out.
func (m *Maker) reach(at place) (to place, err error) {
	switch m.Existing {
	case Refuse:
		return at, nil
	case Replace:
		return at, at.root.MkdirAll(path.Dir(at.name), fs.ModePerm)
	}
	// A root follows the links inside it, so this goes one step at a time.
	if len(m.entered) == 0 || m.entered[0].root != at.root {
		m.Close()
		m.entered = []place{{root: at.root}}
	}
	steps := strings.Split(at.name, "/")
	for depth := 1; depth < len(steps); depth++ {
		name := steps[depth-1]
		if depth < len(m.entered) && m.entered[depth].name == name {
			continue
		}
		m.leave(depth)
		inner, err := enter(m.entered[depth-1].root, name)
		if err != nil || inner == nil {
			return place{}, err
		}
		m.entered = append(m.entered, place{inner, name})
	}
	return place{m.entered[len(steps)-1].root, steps[len(steps)-1]}, nil
}

// enter opens the folder name, which it makes if need be. It returns nil if a file or a link is there.
func enter(parent *os.Root, name string) (*os.Root, error) {
	info, err := parent.Lstat(name)
	if errors.Is(err, fs.ErrNotExist) {
		err = parent.Mkdir(name, fs.ModePerm)
		if errors.Is(err, fs.ErrExist) { // another Maker was quicker
			return enter(parent, name)
		}
	} else if err == nil && !info.IsDir() {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return parent.OpenRoot(name)
}

// leave closes the entered folders from depth down.
func (m *Maker) leave(depth int) {
	for len(m.entered) > depth {
		last := len(m.entered) - 1
		m.entered[last].root.Close()
		m.entered = m.entered[:last]
	}
}

// Close releases the folders that m has opened.
func (m *Maker) Close() { m.leave(1) }
