// Package transfer packs and unpacks the files of qubicle cp and of kept state. The
// agent controls the paths and the archives, so this code runs in a helper sandbox.
package transfer

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
)

// Kept describes the state that a run keeps in its home folder.
type Kept struct {
	Home string
	// Paths are relative to Home.
	Paths exact.List
	// StampFile remembers what the last Save saw.
	StampFile string
	Force     bool
}

// Save writes an archive of the regular files at and below the paths, or nothing if
// they are as they were the last time.
func (k Kept) Save(w io.Writer) error {
	home, err := os.OpenRoot(k.Home)
	if err != nil {
		return err
	}
	defer home.Close()
	var names []string
	var total int64
	stamp := sha256.New()
	for _, top := range k.Paths {
		_ = fs.WalkDir(home.FS(), top, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return nil //nolint:nilerr // a path need not exist, and the agent may be deleting it
			}
			if info, err := entry.Info(); err == nil {
				names, total = append(names, name), total+info.Size()
				fmt.Fprintln(stamp, name, info.Size(), info.Sys().(*syscall.Stat_t).Ctim)
			}
			return nil
		})
	}
	if total > runproto.MaxKept {
		return failure.Hint(fmt.Errorf("the paths in keep hold %s, and at most %s can be kept", config.Size(total), config.Size(runproto.MaxKept)),
			"name fewer or smaller paths in keep")
	}
	if last, _ := os.ReadFile(k.StampFile); !k.Force && bytes.Equal(last, stamp.Sum(nil)) {
		return nil
	}
	compressed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed) // the level is valid
	archive := tar.NewWriter(compressed)
	for _, name := range names {
		f, err := home.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		if err != nil {
			continue // it has just been deleted
		}
		err = addPadded(archive, name, f)
		f.Close()
		if err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	if err := compressed.Close(); err != nil {
		return err
	}
	_ = os.WriteFile(k.StampFile, stamp.Sum(nil), 0o600) // without it, the state is sent again
	return nil
}

// addPadded adds an open file if it is regular. One that shrinks meanwhile is padded with zeros.
func addPadded(archive *tar.Writer, name string, f *os.File) error {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return addFile(archive, name, info, io.MultiReader(f, zeros{}))
}

func addFile(archive *tar.Writer, name string, info fs.FileInfo, content io.Reader) error {
	header := &tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatPAX}
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err := io.CopyN(archive, content, info.Size())
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// Restore unpacks what Save wrote in an earlier guest. It makes only regular files,
// and only at and below the paths: a link in the home could redirect a later mount.
func (k Kept) Restore(untrustedArchive io.Reader) error {
	home, err := os.OpenRoot(k.Home)
	if err != nil {
		return err
	}
	defer home.Close()
	uncompressed, err := gzip.NewReader(untrustedArchive)
	if err != nil {
		return err
	}
	// Twice the limit leaves room for the headers, which bound the number of files too.
	for archive, left := tar.NewReader(io.LimitReader(uncompressed, 2*runproto.MaxKept)), int64(runproto.MaxKept); ; {
		header, err := archive.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		left -= header.Size
		isKept := slices.ContainsFunc(k.Paths, func(top string) bool { return fsutil.Within(path.Clean(header.Name), top) })
		switch {
		case header.Typeflag != tar.TypeReg || !isKept:
			return fmt.Errorf("it holds %.200q, which is not a file below a path in keep", header.Name)
		case left < 0:
			return fmt.Errorf("it holds more than %s", config.Size(runproto.MaxKept))
		}
		if err := extract(home, header.Name, header, archive); err != nil {
			return err
		}
	}
}

// extract makes one entry of an archive, and the folders above it.
func extract(root *os.Root, name string, header *tar.Header, content io.Reader) error {
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o777)
	case tar.TypeSymlink:
		_ = root.Remove(name) // if something stays there, Symlink says so
		return root.Symlink(header.Linkname, name)
	}
	f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|syscall.O_NONBLOCK, header.FileInfo().Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(f, content)
	// Agents find their newest conversation by its time.
	return errors.Join(err, f.Close(), root.Chtimes(name, time.Time{}, header.ModTime))
}
