package transfer

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/archive"
)

// CopyOut writes a tar of a file or folder, whose own entry is named ".". It
// describes links and special files without following or reading them. After an error
// the tar has no end, so that the host cannot take it for a whole one.
func CopyOut(source string, w io.Writer) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	// An error reaches the user with its cause only while nothing has been written.
	if err := filepath.WalkDir(source, checkReadable); err != nil {
		return err
	}
	return archive.Write(w, func(out *archive.Writer) error {
		return filepath.WalkDir(source, func(file string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			name, _ := filepath.Rel(source, file) // both are absolute
			return out.AddPath(name, file)
		})
	})
}

func checkReadable(file string, entry fs.DirEntry, err error) error {
	if err == nil && entry.Type().IsRegular() {
		err = unix.Access(file, unix.R_OK)
	}
	if err != nil {
		return fmt.Errorf("nothing was copied, because %s cannot be read: %w", file, err)
	}
	return nil
}

// CopyIn unpacks a tar of one file or folder as cp would: into destination if that is
// a folder, and under that name otherwise. It must end up below one of writable.
func CopyIn(destination string, writable []string, r io.Reader) error {
	var root *os.Root
	var top, target string
	err := archive.Extract(r, archive.Policy{
		Place: func(header *archive.Header) (_ *os.Root, _ string, err error) {
			if root == nil {
				top = header.Name
				root, target, err = openTarget(destination, top, writable)
			}
			return root, filepath.Join(target, strings.TrimPrefix(header.Name, top)), err
		},
		Kinds:  []byte{archive.File, archive.Folder, archive.Symlink},
		Wanted: "a file, a folder or a link",
		Limits: archive.Unlimited,
		Style:  archive.Style{Existing: archive.Replace, FileTimes: true},
	})
	if root != nil {
		root.Close()
	}
	return err
}

// openTarget opens the writable folder that a copy of top goes to, and returns its path in there.
func openTarget(destination, top string, writable []string) (*os.Root, string, error) {
	if info, err := os.Stat(destination); err == nil && info.IsDir() || strings.HasSuffix(destination, "/") {
		destination = filepath.Join(destination, top)
	}
	destination = fsutil.Real(destination)
	for _, dir := range writable {
		if fsutil.Within(destination, dir) {
			root, err := os.OpenRoot(dir)
			return root, filepath.Join(".", destination[len(dir):]), err
		}
	}
	return nil, "", fmt.Errorf("%s is outside the run's workspace, home folder and /tmp", destination)
}
