// Package archive reads, writes and extracts every tar that Qubicle handles. It reads no further
// than an archive's end, so archives can follow one another in a stream.
package archive

import (
	"archive/tar"
	"errors"
	"io"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/snapshot"
)

// Header describes an entry. Its Typeflag is the entry's kind.
type Header = tar.Header

// The kinds of entry.
const (
	File       = tar.TypeReg
	SparseFile = tar.TypeGNUSparse
	Folder     = tar.TypeDir
	Symlink    = tar.TypeSymlink
	HardLink   = tar.TypeLink
	// Special stands for a pipe, a socket or a device.
	Special = tar.TypeFifo
)

const (
	// maxSize and maxFiles lie beyond any disk, and are low enough that no sum overflows.
	maxSize, maxFiles = 1 << 60, 1 << 40
	// headerRoom is how many bytes an entry may take on average, besides its content. Without
	// it, headers could be made to go on for ever.
	headerRoom = 8 << 10
)

// Unlimited is for an archive from the trusted side, which has checked its size.
var Unlimited = runproto.Limits{Size: maxSize, Files: maxFiles}

// ErrCut means that the input stopped, or ran out of room for headers, before the archive ended.
var ErrCut = errors.New("the archive is cut short: its end-of-archive marker is missing")

// ReadError means that the input failed, or was no whole tar.
type ReadError struct{ error }

func (e ReadError) Unwrap() error { return e.error }

// TooLargeError means that an archive exceeds its limits.
type TooLargeError struct {
	// Tally can name the limit and the largest files.
	Tally *snapshot.Tally
}

func (TooLargeError) Error() string { return "it holds more than max_size or max_files allows" }

// Reader reads an archive within limits.
type Reader struct {
	entries *tar.Reader
	limits  runproto.Limits
	tally   snapshot.Tally
}

// NewReader returns a reader that counts every entry towards limits, whatever its kind.
func NewReader(untrustedArchive io.Reader, limits runproto.Limits) *Reader {
	limits.Size, limits.Files = min(limits.Size, maxSize), min(limits.Files, maxFiles)
	bounded := io.LimitReader(untrustedArchive, limits.Size+headerRoom*int64(limits.Files+1))
	return &Reader{entries: tar.NewReader(unending{bounded}), limits: limits}
}

// Next returns the next entry's header, and io.EOF only at the end of a whole archive.
func (r *Reader) Next() (untrustedHeader *Header, err error) {
	untrustedHeader, err = r.entries.Next()
	if err != nil {
		return nil, readError(err)
	}
	return untrustedHeader, r.count(untrustedHeader.Name, untrustedHeader.Size)
}

// Read reads the content of the current entry.
func (r *Reader) Read(p []byte) (int, error) {
	n, err := r.entries.Read(p)
	return n, readError(err)
}

func (r *Reader) count(name string, untrustedSize int64) error {
	r.tally.Add(name, min(max(untrustedSize, 0), maxSize+1))
	if r.tally.Files > r.limits.Files || int64(r.tally.Size) > r.limits.Size {
		return TooLargeError{&r.tally}
	}
	return nil
}

func readError(err error) error {
	if err == nil || err == io.EOF {
		return err
	}
	return ReadError{err}
}

// unending reports the end of its input as ErrCut. Package tar takes an input that stops between
// two entries for a whole archive, and it never reads past the marker that ends a whole one.
type unending struct{ input io.Reader }

func (u unending) Read(p []byte) (int, error) {
	n, err := u.input.Read(p)
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		err = ErrCut
	}
	return n, err
}
