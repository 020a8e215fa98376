package quarantine

import (
	"bufio"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"qubicle/internal/config"
	"qubicle/vm-side/git"
)

// The kinds of object in a pack. The others are deltas.
const (
	kindCommit = 1
	kindTree   = 2
	kindBlob   = 3
	kindTag    = 4
)

// These limits exist because git loads trees, commits and tags into memory whole. A tree
// of maxTree bytes is one folder with half a million files.
const (
	maxTree   = 32 << 20
	maxCommit = 1 << 20
)

const packHeaderSize = 12

// budget is what a pack may hold.
type budget struct {
	objects int64
	bytes   int64 // once inflated
}

// copyPack copies exactly one pack from untrustedPack to w. It stops at the first object
// that exceeds the budget, before git inflates that object. It refuses deltas, because a
// small delta can expand to any size. Git checks the content of the objects later.
func copyPack(w io.Writer, untrustedPack *bufio.Reader, format git.Format, left budget) error {
	// The compressed size needs its own limit, because a deflate stream can be padded without
	// end.
	r := &recorder{from: untrustedPack, to: bufio.NewWriterSize(w, 64<<10), left: 2*left.bytes + 64*left.objects}
	var header [packHeaderSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return cutShort(err)
	}
	if string(header[:8]) != "PACK\x00\x00\x00\x02" {
		return errors.New("it is not a git pack")
	}
	untrustedCount := int64(binary.BigEndian.Uint32(header[8:]))
	if untrustedCount > left.objects {
		return fmt.Errorf("it has %d objects, and max_files allows %d", untrustedCount, left.objects)
	}
	var inflater io.ReadCloser
	for range untrustedCount {
		size, err := readObjectHeader(r)
		if err != nil {
			return cutShort(err)
		}
		left.bytes -= size
		if left.bytes < 0 {
			return fmt.Errorf("an object of %s takes it past max_size", config.Size(size))
		}
		if inflater == nil {
			inflater, err = zlib.NewReader(r)
		} else {
			err = inflater.(zlib.Resetter).Reset(r, nil)
		}
		if err != nil {
			return cutShort(err)
		}
		if n, err := io.Copy(io.Discard, io.LimitReader(inflater, size+1)); err != nil {
			return cutShort(err)
		} else if n != size {
			return errors.New("an object is not the size that it claims")
		}
	}
	if _, err := io.CopyN(io.Discard, r, int64(format.NewHash().Size())); err != nil {
		return cutShort(err)
	}
	return r.to.Flush()
}

func readObjectHeader(r io.ByteReader) (size int64, err error) {
	b, err := r.ReadByte()
	if err != nil {
		return 0, err
	}
	kind, untrustedSize := b>>4&7, int64(b&0x0f)
	for shift := 4; b&0x80 != 0; shift += 7 {
		if shift > 53 {
			return 0, errors.New("an object's size is out of range")
		}
		b, err = r.ReadByte()
		if err != nil {
			return 0, err
		}
		untrustedSize |= int64(b&0x7f) << shift
	}
	switch {
	case kind < kindCommit || kind > kindTag:
		return 0, errors.New("it holds a delta or an unknown kind of object")
	case kind == kindTree && untrustedSize > maxTree, kind != kindTree && kind != kindBlob && untrustedSize > maxCommit:
		return 0, fmt.Errorf("it holds a tree, commit or tag of %s", config.Size(untrustedSize))
	}
	return untrustedSize, nil
}

func cutShort(err error) error {
	if err == io.EOF || err == io.ErrUnexpectedEOF {
		return errors.New("it is cut short")
	}
	return err
}

// recorder passes on the bytes that are read through it. Being a ByteReader, it
// keeps zlib from reading past the end of an object.
type recorder struct {
	from *bufio.Reader
	to   *bufio.Writer
	left int64
}

var errPadded = errors.New("it is far longer than its content")

func (r *recorder) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.left -= int64(n)
	if r.left < 0 {
		return 0, errPadded
	}
	if _, err := r.to.Write(p[:n]); err != nil {
		return 0, err
	}
	return n, err
}

func (r *recorder) ReadByte() (byte, error) {
	b, err := r.from.ReadByte()
	if err != nil {
		return 0, err
	}
	r.left--
	if r.left < 0 {
		return 0, errPadded
	}
	return b, r.to.WriteByte(b)
}
