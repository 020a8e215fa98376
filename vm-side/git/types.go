package git

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"hash"

	"qubicle/internal/exact"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/runproto"
)

// Format is an object format.
type Format string

// The object formats that git has.
const (
	SHA1   Format = "sha1"
	SHA256 Format = "sha256"
)

// NewHash returns the format's hash function.
func (f Format) NewHash() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// Config returns the lines of a repository's configuration that name the format.
func (f Format) Config() string {
	if f == SHA256 {
		return "[core]\n\trepositoryFormatVersion = 1\n[extensions]\n\tobjectFormat = sha256\n"
	}
	return "[core]\n\trepositoryFormatVersion = 0\n"
}

// IsID reports whether s is a whole object name, and so cannot be an option or
// a revision expression.
func (f Format) IsID(s string) bool {
	size := sha1.Size
	if f == SHA256 {
		size = sha256.Size
	}
	return len(s) == 2*size && syntax.LowerHex.Matches(s)
}

// NewBlobHash returns a hash that gives a blob's name once its content is written to it.
func (f Format) NewBlobHash(size int64) hash.Hash {
	h := f.NewHash()
	fmt.Fprintf(h, "blob %d\x00", size)
	return h
}

// EmptyBlob returns the name of the empty file.
func (f Format) EmptyBlob() string { return fmt.Sprintf("%x", f.NewBlobHash(0).Sum(nil)) }

// EmptyTree returns the name of the tree with no entries, which every repository knows.
func (f Format) EmptyTree() string {
	hash := f.NewHash()
	hash.Write([]byte("tree 0\x00"))
	return fmt.Sprintf("%x", hash.Sum(nil))
}

// Mode is the kind of a tree entry.
type Mode string

// The modes of tree entries. Absent stands for no entry.
const (
	Absent     Mode = "000000"
	File       Mode = "100644"
	Executable Mode = "100755"
	Symlink    Mode = "120000"
	Submodule  Mode = "160000"
	Folder     Mode = "040000"
)

// Regular reports whether m is a plain file, executable or not.
func (m Mode) Regular() bool { return m == File || m == Executable }

// Entry is one path of a tree.
type Entry struct {
	Path string
	Mode Mode
	ID   string
}

// Change is one path in which two trees differ.
type Change struct {
	Path             string
	OldMode, NewMode Mode
	OldID, NewID     string
}

// Old returns the entry before the change.
func (c Change) Old() Entry { return Entry{c.Path, c.OldMode, c.OldID} }

// New returns the entry after the change.
func (c Change) New() Entry { return Entry{c.Path, c.NewMode, c.NewID} }

// FileChanges returns changes in a form that JSON keeps exactly.
func FileChanges(changes []Change) (files []runproto.FileChange) {
	for _, c := range changes {
		files = append(files, runproto.FileChange{Path: exact.String(c.Path), OldMode: string(c.OldMode), OldID: c.OldID, NewMode: string(c.NewMode), NewID: c.NewID})
	}
	return files
}

// FromFileChanges is the reverse of FileChanges.
func FromFileChanges(files []runproto.FileChange) (changes []Change) {
	for _, f := range files {
		changes = append(changes, Change{string(f.Path), Mode(f.OldMode), Mode(f.NewMode), f.OldID, f.NewID})
	}
	return changes
}
