package transfer

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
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
	archive := tar.NewWriter(w)
	err = filepath.WalkDir(source, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, _ := filepath.Rel(source, file) // both are absolute
		switch entry.Type() {
		case fs.ModeDir:
			return archive.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeDir})
		case fs.ModeSymlink:
			return archive.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: "."})
		case 0:
			return addWhole(archive, name, file)
		}
		return archive.WriteHeader(&tar.Header{Name: name, Typeflag: tar.TypeFifo})
	})
	if err != nil {
		return err
	}
	return archive.Close()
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

// addWhole adds a regular file, and fails if it shrinks or is replaced meanwhile.
func addWhole(archive *tar.Writer, name, file string) error {
	f, err := os.OpenFile(file, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is no longer a file", file)
	}
	return addFile(archive, name, info, f)
}

// CopyIn unpacks a tar of one file or folder as cp would: into destination if that is
// a folder, and under that name otherwise. It must end up below one of writable.
func CopyIn(destination string, writable []string, r io.Reader) error {
	archive := tar.NewReader(r)
	header, err := archive.Next()
	if err != nil {
		return err
	}
	top := header.Name
	if info, err := os.Stat(destination); err == nil && info.IsDir() || strings.HasSuffix(destination, "/") {
		destination = filepath.Join(destination, top)
	}
	destination = fsutil.Real(destination)
	i := slices.IndexFunc(writable, func(dir string) bool { return fsutil.Within(destination, dir) })
	if i < 0 {
		return fmt.Errorf("%s is outside the run's workspace, home folder and /tmp", destination)
	}
	root, err := os.OpenRoot(writable[i])
	if err != nil {
		return err
	}
	defer root.Close()
	for ; err == nil; header, err = archive.Next() {
		name := filepath.Join(".", destination[len(writable[i]):], strings.TrimPrefix(header.Name, top))
		if err := extract(root, name, header, archive); err != nil {
			return err
		}
	}
	if err != io.EOF {
		return err
	}
	return nil
}
