package project

import (
	"bufio"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
)

// Untar makes the new folder dir from a tar, gzipped or not, and writes nowhere else.
func Untar(r io.Reader, dir string, limits runproto.Limits) error {
	if err := os.Mkdir(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	input := bufio.NewReader(r)
	magic, err := input.Peek(2)
	if err != nil {
		return notTar(errors.New("it is empty"))
	}
	r = input
	if string(magic) == "\x1f\x8b" {
		r, err = gzip.NewReader(input)
		if err != nil {
			return notTar(err)
		}
	}
	err = archive.Extract(r, projectPolicy(root, limits))
	if tooLarge, ok := errors.AsType[archive.TooLargeError](err); ok {
		return tooLarge.Tally.Check("the tar", limits)
	} else if _, ok := errors.AsType[archive.ReadError](err); ok {
		return notTar(err)
	} else if err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, r); err != nil { // the padding, and gzip's checksum
		return notTar(err)
	}
	return nil
}

func notTar(err error) error {
	return failure.Hint(fmt.Errorf("stdin is not a whole tar: %w", err), "try: git archive HEAD | qubicle pipe -- CMD")
}

func projectPolicy(root *os.Root, limits runproto.Limits) archive.Policy {
	kinds := []byte{archive.File, archive.SparseFile, archive.Folder, archive.Symlink, archive.HardLink}
	return archive.Policy{
		Place: func(untrustedHeader *archive.Header) (*os.Root, string, error) {
			name, kind := path.Clean(strings.TrimLeft(untrustedHeader.Name, "/")), untrustedHeader.Typeflag
			// Git cannot store a device or a pipe, and a linked working tree's .git names a path on another machine.
			if !slices.Contains(kinds, kind) || path.Base(name) == ".git" && kind != archive.Folder {
				return nil, "", nil
			}
			if !filepath.IsLocal(name) {
				return nil, "", fmt.Errorf("cannot unpack %s: its path escapes from the project", untrusted.Name(untrustedHeader.Name))
			}
			return root, name, nil
		},
		Kinds:  kinds,
		Wanted: "a path of a length that this system allows",
		Limits: limits,
		Style:  archive.Style{Existing: archive.Replace, FileMode: func(mode fs.FileMode) fs.FileMode { return mode | 0o600 }},
	}
}
