package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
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

// Policy says what Extract accepts, and how it makes that.
type Policy struct {
	// Place checks an entry, and returns where it goes. A nil root leaves it out. Extract
	// refuses a name that is not clean or that leads out of the root.
	Place func(untrustedHeader *Header) (root *os.Root, name string, err error)
	// Made, if set, checks the outcome of each entry.
	Made func(name string) error
	// Kinds are those that may be made. Wanted describes the entries that are accepted, and
	// completes the refusal "it holds NAME, which is not ...".
	Kinds  []byte
	Wanted string
	// Limits cover the entries that are left out too.
	Limits   runproto.Limits
	Existing Existing
	// FileMode, if set, turns a file's permissions in the archive into those that it is made
	// with. The umask applies in any case, and no entry gets an owner or a set-ID bit.
	FileMode func(fs.FileMode) fs.FileMode
	// FileTimes gives files their times.
	FileTimes bool
	// ExactFolders gives folders their times and permissions, but their owner can always change them.
	ExactFolders bool
}

// ErrUnwanted is how Place refuses an entry in the words of Policy.Wanted.
var ErrUnwanted = errors.New("unwanted entry")

// Extract makes the entries of an archive, and writes only below the roots that the policy
// gives it. After an error, what it has made so far stays.
func Extract(untrustedArchive io.Reader, policy Policy) error {
	x := extractor{Policy: policy, reader: NewReader(untrustedArchive, policy.Limits), buffer: make([]byte, bufferSize)}
	defer x.leave()
	for {
		untrustedHeader, err := x.reader.entries.Next()
		if err == io.EOF {
			return x.setFolderTimes()
		} else if err != nil {
			return ReadError{err}
		}
		if err := x.extract(untrustedHeader); err != nil {
			return err
		}
	}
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

type extractor struct {
	Policy
	reader  *Reader
	buffer  []byte
	folders []datedFolder
	// inside is the open folder at entered. Most entries lie in the same one as the last.
	entered place
	inside  *os.Root
}

func (x *extractor) extract(untrustedHeader *Header) error {
	root, name, err := x.Place(untrustedHeader)
	switch {
	case errors.Is(err, ErrUnwanted), err == nil && root != nil && !x.accepts(untrustedHeader.Typeflag, name):
		return fmt.Errorf("it holds %.200q, which is not %s", untrustedHeader.Name, x.Wanted)
	case err != nil:
		return err
	case root == nil:
		return x.reader.count(untrustedHeader.Name, untrustedHeader.Size)
	}
	if err := x.reader.count(name, untrustedHeader.Size); err != nil {
		return err
	}
	if err := x.create(place{root, name}, untrustedHeader); err != nil {
		return cannotCreate(name, err)
	}
	if x.Made != nil {
		return x.Made(name)
	}
	return nil
}

func (x *extractor) accepts(kind byte, name string) bool {
	return slices.Contains(x.Kinds, kind) && filepath.IsLocal(name) && path.Clean(name) == name && len(name) < syscall.PathMax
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

func (x *extractor) create(at place, header *Header) error {
	to, err := x.reach(at)
	if err != nil || to.root == nil {
		return err
	}
	switch header.Typeflag {
	case Folder:
		mode := fs.ModePerm
		if x.ExactFolders {
			mode = fs.FileMode(header.Mode).Perm() | 0o700
			x.folders = append(x.folders, datedFolder{at, header.ModTime})
		}
		if x.Existing == Replace {
			return to.root.MkdirAll(to.name, mode)
		}
		err = to.root.Mkdir(to.name, mode)
	case Symlink:
		if x.Existing == Replace {
			_ = to.root.Remove(to.name) // if something stays there, Symlink says so
		}
		err = to.root.Symlink(header.Linkname, to.name)
	case HardLink:
		err = at.root.Link(path.Clean(header.Linkname), at.name)
	default:
		err = x.createFile(to, header)
	}
	if x.Existing == Keep && errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func (x *extractor) createFile(to place, header *Header) error {
	mode := fs.FileMode(header.Mode).Perm()
	if x.FileMode != nil {
		mode = x.FileMode(mode)
	}
	ifTaken := os.O_EXCL
	if x.Existing == Replace {
		ifTaken = os.O_TRUNC
	}
	f, err := to.root.OpenFile(to.name, os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK|ifTaken, mode) // a pipe may be in its place
	if err != nil {
		return err
	}
	if _, err := io.CopyBuffer(struct{ io.Writer }{f}, x.reader, x.buffer); err != nil { // f's own ReadFrom would allocate
		f.Close()
		return err
	}
	if err := f.Close(); err != nil || !x.FileTimes {
		return err
	}
	return to.root.Chtimes(to.name, time.Time{}, header.ModTime)
}

// setFolderTimes comes last, because adding to a folder changes its time.
func (x *extractor) setFolderTimes() error {
	for _, folder := range x.folders {
		to, err := x.reach(folder.place)
		if err == nil && to.root != nil && isFolder(to.root, to.name) {
			err = to.root.Chtimes(to.name, time.Time{}, folder.modified)
		}
		if err != nil {
			return cannotCreate(folder.name, err)
		}
	}
	return nil
}

func isFolder(root *os.Root, name string) bool {
	info, err := root.Lstat(name)
	return err == nil && info.IsDir()
}

// reach prepares the folders above an entry, and returns the way to it. Its root is nil if
// the entry is to be left out.
func (x *extractor) reach(at place) (to place, err error) {
	parent := place{at.root, path.Dir(at.name)}
	switch x.Existing {
	case Refuse:
		return at, nil
	case Replace:
		return at, at.root.MkdirAll(parent.name, fs.ModePerm)
	}
	if parent != x.entered {
		x.leave()
		x.entered = parent
		x.inside, err = enter(parent.root, parent.name)
	}
	return place{x.inside, path.Base(at.name)}, err
}

func (x *extractor) leave() {
	if x.inside != nil {
		x.inside.Close()
	}
}

// enter opens the folder dir, and makes what is missing of it. It goes one step at a time,
// because a root follows the links inside it. It returns nil if a file or a link is in the way.
func enter(root *os.Root, dir string) (*os.Root, error) {
	first, rest, deeper := strings.Cut(dir, "/")
	if !isFolder(root, first) {
		if err := root.Mkdir(first, fs.ModePerm); errors.Is(err, fs.ErrExist) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
	}
	inner, err := root.OpenRoot(first)
	if err != nil || !deeper {
		return inner, err
	}
	defer inner.Close()
	return enter(inner, rest)
}
