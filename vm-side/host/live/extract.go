package live

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
)

// What qubicle cp takes out of a run passes no review. So it becomes one new file or
// folder, under the name that the user typed, and holds nothing that acts by itself.

// checkDestination refuses a name that is taken, or at which a new file would be run unasked.
func checkDestination(destination string) error {
	absolute, err := filepath.Abs(destination)
	if err != nil {
		return err
	}
	if fsutil.Exists(absolute) {
		return failure.Hint(fmt.Errorf("%s exists, and cp neither overwrites nor merges", untrusted.Name(destination)),
			"give the new file or folder its own name, such as %s", untrusted.Shell(filepath.Join(destination, "NAME")))
	}
	parent := fsutil.Real(filepath.Dir(absolute))
	if info, err := os.Stat(parent); err != nil || !info.IsDir() {
		return failure.Hint(fmt.Errorf("there is no folder %s", untrusted.Name(filepath.Dir(destination))), "create it first")
	}
	reason := review.HeldName(filepath.Join(filepath.Base(parent), filepath.Base(absolute)))
	if !git.SafePath(filepath.Join(parent, filepath.Base(absolute))[1:], git.File) {
		reason = "it is part of a git repository"
	}
	if reason != "" {
		return failure.Hint(fmt.Errorf("%s is a held name: %s", untrusted.Name(destination), reason), "copy it under another name, read it, and then rename it")
	}
	return nil
}

// extract makes destination from a tar whose top entry is ".". After an error, nothing is left.
func extract(untrustedArchive io.Reader, destination string, limits runproto.Limits) error {
	destination, err := filepath.Abs(destination)
	if err != nil {
		return err
	}
	staging, err := os.MkdirTemp(filepath.Dir(destination), ".qubicle-cp-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	root, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	defer root.Close()
	e := extractor{root: root, top: filepath.Base(destination), limits: limits}
	if err := e.extractAll(untrustedArchive); err != nil {
		return fmt.Errorf("nothing was copied: %w", err)
	}
	staged := filepath.Join(staging, e.top)
	err = unix.Renameat2(unix.AT_FDCWD, staged, unix.AT_FDCWD, destination, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) && !fsutil.Exists(destination) { // NFS has no such flag
		err = os.Rename(staged, destination)
	}
	if err != nil {
		return fmt.Errorf("cannot create %s: %w", untrusted.Name(destination), err)
	}
	return nil
}

type extractor struct {
	root   *os.Root
	top    string
	limits runproto.Limits
	tally  snapshot.Tally
}

func (e *extractor) extractAll(untrustedArchive io.Reader) error {
	// Headers can be made to take any length, so the whole archive is bounded too.
	const perEntry = 8 << 10
	var end project.TrailingZeros
	archive := tar.NewReader(io.TeeReader(io.LimitReader(untrustedArchive, e.limits.Size+perEntry*int64(e.limits.Files+1)), &end))
	for first := true; ; first = false {
		end = 0
		untrustedHeader, err := archive.Next()
		switch {
		case err == io.EOF && !first && end.EndsTar():
			return nil
		case err == io.EOF || errors.Is(err, io.ErrUnexpectedEOF):
			return errors.New("the guest's archive is cut short")
		case err != nil:
			return err
		case first != (untrustedHeader.Name == "."):
			return errors.New("the guest's archive holds more than one file or folder")
		}
		if err := e.extractOne(untrustedHeader, archive); err != nil {
			return err
		}
	}
}

func (e *extractor) extractOne(untrustedHeader *tar.Header, content io.Reader) error {
	untrustedName := untrustedHeader.Name
	shown := untrusted.Name(untrusted.Clip(untrustedName, 200))
	const cure = "copy the files that you need one by one, or pack them with qubicle shell and tar"
	switch {
	case untrustedHeader.Typeflag != tar.TypeReg && untrustedHeader.Typeflag != tar.TypeDir:
		return failure.Hint(fmt.Errorf("%s is a link or a special file", shown), cure)
	case untrustedName != "." && !git.SafePath(untrustedName, git.File):
		return failure.Hint(fmt.Errorf("%s is a git repository, or no valid path", shown), cure)
	case strings.ContainsFunc(untrustedName, func(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }):
		return failure.Hint(fmt.Errorf("%s has a control character in its name", shown), cure)
	}
	name := path.Join(e.top, untrustedName)
	if reason := review.HeldName(name); reason != "" {
		return failure.Hint(fmt.Errorf("%s is a held name: %s", shown, reason), cure)
	}
	e.tally.Add(name, min(untrustedHeader.Size, e.limits.Size+1))
	if err := e.tally.Check("the copy", e.limits); err != nil {
		return err
	}
	if err := e.create(name, untrustedHeader, content); err != nil {
		return err
	}
	dir := path.Dir(name)
	if git.LooksBare(func(part string) bool {
		_, err := e.root.Lstat(path.Join(dir, part))
		return err == nil
	}) {
		return failure.Hint(fmt.Errorf("%s is part of a bare git repository", shown), cure)
	}
	return nil
}

// create takes nothing from the header but the kind and the executable bit.
func (e *extractor) create(name string, untrustedHeader *tar.Header, content io.Reader) error {
	if untrustedHeader.Typeflag == tar.TypeDir {
		return e.root.Mkdir(name, 0o777)
	}
	mode := fs.FileMode(0o666)
	if untrustedHeader.Mode&0o100 != 0 {
		mode = 0o777
	}
	f, err := e.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the guest's archive is cut short")
	}
	return errors.Join(err, f.Close())
}
