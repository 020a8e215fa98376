package archive

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"qubicle/qrexec-services/runproto"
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
	Limits runproto.Limits
	// AnyOrder lets small files be made side by side, and after later entries. It is for an archive
	// that names each path once, and each folder before its content. Made must be nil.
	AnyOrder bool
	Style
}

// ErrUnwanted is how Place refuses an entry in the words of Policy.Wanted.
var ErrUnwanted = errors.New("unwanted entry")

// Extract makes the entries of an archive, and writes only below the roots that the policy
// gives it. After an error, what it has made so far stays.
func Extract(untrustedArchive io.Reader, policy Policy) error {
	reader, maker := NewReader(untrustedArchive, policy.Limits), Maker{Style: policy.Style, buffer: make([]byte, bufferSize)}
	defer maker.Close()
	var small *batches
	if policy.AnyOrder {
		small = newBatches(policy.Style)
	}
	for {
		untrustedHeader, err := reader.entries.Next()
		if err == io.EOF {
			break
		} else if err != nil {
			return cmp.Or[error](small.finish(), ReadError{err})
		}
		if err := policy.extract(untrustedHeader, reader, &maker, small); err != nil {
			return cmp.Or(small.finish(), err)
		}
	}
	if err := small.finish(); err != nil {
		return err
	}
	return maker.SetFolderTimes()
}

func (p Policy) extract(untrustedHeader *Header, reader *Reader, maker *Maker, small *batches) error {
	root, name, err := p.Place(untrustedHeader)
	switch {
	case errors.Is(err, ErrUnwanted), err == nil && root != nil && !p.accepts(untrustedHeader.Typeflag, name):
		return fmt.Errorf("it holds %.200q, which is not %s", untrustedHeader.Name, p.Wanted)
	case err != nil:
		return err
	case root == nil:
		return reader.count(untrustedHeader.Name, untrustedHeader.Size)
	}
	if err := reader.count(name, untrustedHeader.Size); err != nil {
		return err
	}
	if small.takes(untrustedHeader) {
		return small.add(place{root, name}, untrustedHeader, reader)
	}
	if err := maker.Make(root, name, untrustedHeader, reader); err != nil || p.Made == nil {
		return err
	}
	return p.Made(name)
}

func (p Policy) accepts(kind byte, name string) bool {
	return slices.Contains(p.Kinds, kind) && filepath.IsLocal(name) && path.Clean(name) == name && len(name) < syscall.PathMax
}
