package project

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/snapshot"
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
	notTar := func(err error) error {
		return failure.Hint(fmt.Errorf("stdin is not a whole tar: %w", err), "try: git archive HEAD | qubicle pipe -- CMD")
	}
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
	var tally snapshot.Tally
	var zeros TrailingZeros
	for archive := tar.NewReader(io.TeeReader(r, &zeros)); ; {
		_, _ = io.Copy(io.Discard, archive) // what was not extracted; Next reports an error
		zeros = 0
		header, err := archive.Next()
		if err == io.EOF && !zeros.EndsTar() {
			return notTar(errors.New("its end-of-archive marker is missing"))
		} else if err == io.EOF {
			_, err = io.Copy(io.Discard, r)
			if err == nil { // the padding, and gzip's checksum
				return nil
			}
		}
		if err != nil {
			return notTar(err)
		}
		tally.Add(header.Name, header.Size)
		if err := tally.Check("the tar", limits); err != nil {
			return err
		}
		if err := extract(root, header, archive); err != nil {
			return fmt.Errorf("cannot unpack %s: %w", untrusted.Name(header.Name), err)
		}
	}
}

// TrailingZeros counts the zero bytes at the end of what is written to it.
type TrailingZeros int

func (z *TrailingZeros) Write(p []byte) (int, error) {
	rest := len(bytes.TrimRight(p, "\x00"))
	if rest > 0 {
		*z = 0
	}
	*z += TrailingZeros(len(p) - rest)
	return len(p), nil
}

// EndsTar reports whether the zeros fill a block. Package tar accepts an archive that
// lacks its closing blocks, and so cannot tell one that was cut between two entries.
func (z *TrailingZeros) EndsTar() bool { return *z >= 512 }

func extract(root *os.Root, header *tar.Header, content io.Reader) error {
	name := path.Clean(strings.TrimLeft(header.Name, "/"))
	if header.Typeflag == tar.TypeXGlobalHeader || path.Base(name) == ".git" && header.Typeflag != tar.TypeDir {
		return nil // a linked working tree's .git names a path on another machine
	}
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return err
	}
	switch header.Typeflag {
	case tar.TypeDir:
		return root.MkdirAll(name, 0o777)
	case tar.TypeSymlink:
		return root.Symlink(header.Linkname, name)
	case tar.TypeLink:
		return root.Link(path.Clean(header.Linkname), name)
	case tar.TypeReg, tar.TypeGNUSparse:
		f, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, header.FileInfo().Mode().Perm()|0o600)
		if err != nil {
			return err
		}
		_, err = io.Copy(f, content)
		return errors.Join(err, f.Close())
	}
	return nil // git cannot store a device or a pipe
}
