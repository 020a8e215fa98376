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
)

// What qubicle cp takes out of a run passes no review. So it becomes one new file or
// folder, under the name that the user typed, and holds nothing that acts by itself.

// extract makes the destination from a tar whose top entry is ".". After an error, nothing is left.
func extract(untrustedArchive io.Reader, to destination, limits runproto.Limits) error {
	staging, err := os.MkdirTemp(filepath.Dir(to.path), ".qubicle-cp-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	root, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	defer root.Close()
	e := extractor{root: root, to: to, top: filepath.Base(to.path), limits: limits}
	if err := e.extractAll(untrustedArchive); err != nil {
		return fmt.Errorf("nothing was copied: %w", err)
	}
	staged := filepath.Join(staging, e.top)
	err = unix.Renameat2(unix.AT_FDCWD, staged, unix.AT_FDCWD, to.path, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) && !fsutil.Exists(to.path) { // NFS has no such flag
		err = os.Rename(staged, to.path)
	}
	if err != nil {
		return fmt.Errorf("cannot create %s: %w", untrusted.Name(to.path), err)
	}
	return nil
}

type extractor struct {
	root   *os.Root
	to     destination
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
	mode := git.File
	if untrustedHeader.Typeflag == tar.TypeDir {
		mode = git.Folder
	} else if untrustedHeader.Mode&0o100 != 0 {
		mode = git.Executable
	}
	if reason := e.to.reason(untrustedName, mode); reason != "" {
		return failure.Hint(fmt.Errorf("%s is a held name: %s", untrusted.Name(untrusted.Clip(name, 200)), reason), cure)
	}
	e.tally.Add(name, min(untrustedHeader.Size, e.limits.Size+1))
	if err := e.tally.Check("the copy", e.limits); err != nil {
		return err
	}
	if err := e.create(name, mode, content); err != nil {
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

func (e *extractor) create(name string, mode git.Mode, content io.Reader) error {
	if mode == git.Folder {
		return e.root.Mkdir(name, 0o777)
	}
	permissions := fs.FileMode(0o666)
	if mode == git.Executable {
		permissions = 0o777
	}
	f, err := e.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, permissions)
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the guest's archive is cut short")
	}
	return errors.Join(err, f.Close())
}
