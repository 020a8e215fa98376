// Package transfer packs and unpacks the files of qubicle cp and of kept state. The
// agent controls the paths and the archives, so this code runs in a helper sandbox.
package transfer

import (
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

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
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
			if info, err := entry.Info(); err == nil && info.ModTime().Unix() != runproto.PersonalTime {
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
	err = archive.Write(compressed, func(out *archive.Writer) error {
		for _, name := range names {
			if err := addPadded(out, home, name); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := compressed.Close(); err != nil {
		return err
	}
	_ = os.WriteFile(k.StampFile, stamp.Sum(nil), 0o600) // without it, the state is sent again
	return nil
}

// addPadded adds a file if it is still a regular one. One that shrinks meanwhile is padded with zeros.
func addPadded(out *archive.Writer, home *os.Root, name string) error {
	f, err := home.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil // it has just been deleted
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	return out.Add(&archive.Header{
		Name: name, Typeflag: archive.File, Size: info.Size(), Mode: int64(info.Mode().Perm()),
		ModTime: info.ModTime(), Format: archive.Precise,
	}, io.MultiReader(f, zeros{}))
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
	err = archive.Extract(io.LimitReader(uncompressed, 2*runproto.MaxKept), archive.Policy{
		Place: func(untrustedHeader *archive.Header) (*os.Root, string, error) {
			name := path.Clean(untrustedHeader.Name)
			if !slices.ContainsFunc(k.Paths, func(top string) bool { return fsutil.Within(name, top) }) {
				return nil, "", archive.ErrUnwanted
			}
			return home, name, nil
		},
		Kinds:  []byte{archive.File},
		Wanted: "a file below a path in keep",
		Limits: runproto.Limits{Size: runproto.MaxKept, Files: archive.Unlimited.Files},
		Style:  archive.Style{Existing: archive.Replace, FileTimes: true}, // agents find their newest conversation by its time
	})
	if _, tooLarge := errors.AsType[archive.TooLargeError](err); tooLarge {
		return fmt.Errorf("it holds more than %s", config.Size(runproto.MaxKept))
	}
	return err
}
