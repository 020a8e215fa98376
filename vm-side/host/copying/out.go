package copying

import (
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
	"qubicle/vm-side/archive"
	"qubicle/vm-side/git"
)

// What qubicle cp takes out of a run passes no review. So it becomes one new file or
// folder, under the name that the user typed, and holds nothing that acts by itself.

// Receive makes the destination from a tar whose top entry is ".". After an error, nothing is left.
func (d Destination) Receive(untrustedArchive io.Reader, limits runproto.Limits) error {
	staging, err := os.MkdirTemp(filepath.Dir(d.path), ".qubicle-cp-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	root, err := os.OpenRoot(staging)
	if err != nil {
		return err
	}
	defer root.Close()
	r := receiver{root: root, to: d, top: filepath.Base(d.path)}
	if err := r.extract(untrustedArchive, limits); err != nil {
		return fmt.Errorf("nothing was copied: %w", err)
	}
	staged := filepath.Join(staging, r.top)
	err = unix.Renameat2(unix.AT_FDCWD, staged, unix.AT_FDCWD, d.path, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) && !fsutil.Exists(d.path) { // NFS has no such flag
		err = os.Rename(staged, d.path)
	}
	if err != nil {
		return fmt.Errorf("cannot create %s: %w", untrusted.Name(d.path), err)
	}
	return nil
}

// receiver unpacks one copy into root, under the name top.
type receiver struct {
	root  *os.Root
	to    Destination
	top   string
	begun bool
}

func (r *receiver) extract(untrustedArchive io.Reader, limits runproto.Limits) error {
	err := archive.Extract(untrustedArchive, archive.Policy{
		Place:  r.place,
		Made:   r.checkNotBare,
		Kinds:  []byte{archive.File, archive.Folder},
		Wanted: "a file or folder with a valid path",
		Limits: limits,
		Style:  archive.Style{Existing: archive.Refuse, FileMode: plainMode},
	})
	if tooLarge, ok := errors.AsType[archive.TooLargeError](err); ok {
		return tooLarge.Tally.Check("the copy", limits)
	}
	if errors.Is(err, archive.ErrCut) || err == nil && !r.begun {
		return errors.New("the guest's archive is cut short")
	}
	return err
}

// plainMode keeps only whether a file is executable.
func plainMode(mode fs.FileMode) fs.FileMode {
	if mode&0o100 != 0 {
		return 0o777
	}
	return 0o666
}

func (r *receiver) place(untrustedHeader *archive.Header) (*os.Root, string, error) {
	untrustedName, isFirst := untrustedHeader.Name, !r.begun
	r.begun = true
	switch {
	case isFirst != (untrustedName == "."):
		return nil, "", errors.New("the guest's archive holds more than one file or folder")
	case untrustedHeader.Typeflag != archive.File && untrustedHeader.Typeflag != archive.Folder:
		return nil, "", refuse(untrustedName, "is a link or a special file")
	case !isFirst && !git.SafePath(untrustedName, git.File):
		return nil, "", refuse(untrustedName, "is a git repository, or no valid path")
	case strings.ContainsFunc(untrustedName, isControl):
		return nil, "", refuse(untrustedName, "has a control character in its name")
	}
	name, mode := path.Join(r.top, untrustedName), git.File
	if untrustedHeader.Typeflag == archive.Folder {
		mode = git.Folder
	} else if untrustedHeader.Mode&0o100 != 0 {
		mode = git.Executable
	}
	if reason := r.to.reason(untrustedName, mode); reason != "" {
		return nil, "", refuse(name, "is a held name: "+reason)
	}
	return r.root, name, nil
}

func isControl(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

func (r *receiver) checkNotBare(name string) error {
	if git.LooksBare(func(part string) bool {
		_, err := r.root.Lstat(path.Join(path.Dir(name), part))
		return err == nil
	}) {
		return refuse(strings.TrimPrefix(name, r.top+"/"), "is part of a bare git repository")
	}
	return nil
}

func refuse(untrustedName, why string) error {
	return failure.Hint(fmt.Errorf("%s %s", untrusted.Name(untrusted.Clip(untrustedName, 200)), why),
		"copy the files that you need one by one, or pack them with qubicle shell and tar")
}
