package review

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"qubicle/internal/syntax"
)

// addBinaryHunks copies a patch, and replaces each "Binary files differ" line with
// both versions of the file. No content can pass for such a line: git starts every
// line of a hunk with a sign, indents commit messages, and quotes odd paths.
func addBinaryHunks(w io.Writer, untrustedPatch *bufio.Reader, literal func(w *bufio.Writer, id string) error) error {
	out := bufio.NewWriterSize(w, 64<<10)
	var oldID, newID string
	for lineStart := true; ; {
		piece, readErr := untrustedPatch.ReadSlice('\n')
		var err error
		if lineStart && bytes.HasPrefix(piece, []byte("index ")) {
			ids, _, _ := strings.Cut(strings.TrimSpace(string(piece[len("index "):])), " ")
			oldID, newID, _ = strings.Cut(ids, "..")
		}
		if lineStart && readErr == nil && bytes.HasPrefix(piece, []byte("Binary files ")) {
			out.WriteString("GIT binary patch\n")
			err = literal(out, newID)
			if err == nil {
				err = literal(out, oldID)
			}
		} else {
			_, err = out.Write(piece)
		}
		lineStart = readErr == nil
		switch {
		case err != nil:
			return err
		case readErr == io.EOF:
			return out.Flush()
		case readErr != nil && !errors.Is(readErr, bufio.ErrBufferFull):
			return readErr
		}
	}
}

// writeLiteral writes one version of a binary file. An ID of zeros stands for no file.
func (d Diff) writeLiteral(w *bufio.Writer, id string) error {
	if !d.store.Format.IsID(id) {
		return fmt.Errorf("git named a binary file by %.100q", id)
	}
	if strings.Trim(id, "0") == "" {
		return encodeLiteral(w, 0, strings.NewReader(""))
	}
	return d.store.SizedBlobs([]string{id}, func(_ int, size int64, content io.Reader) error { return encodeLiteral(w, size, content) })
}

func encodeLiteral(w *bufio.Writer, size int64, content io.Reader) error {
	fmt.Fprintf(w, "literal %d\n", size)
	lines := &base85Lines{w: w}
	deflater, err := zlib.NewWriterLevel(lines, zlib.BestSpeed)
	if err != nil {
		return err
	}
	if _, err := io.Copy(deflater, content); err != nil {
		return err
	}
	if err := deflater.Close(); err != nil {
		return err
	}
	if err := lines.flush(); err != nil {
		return err
	}
	return w.WriteByte('\n')
}

// base85Lines writes data as git's binary patches hold it. Each line has a letter
// for its length in bytes, and then five digits for every four bytes.
type base85Lines struct {
	w       *bufio.Writer
	pending []byte
}

const (
	lineLengths  = syntax.Upper + syntax.Lower
	base85Digits = syntax.Digits + syntax.Upper + syntax.Lower + "!#$%&()*+-;<=>?@^_`{|}~"
)

func (b *base85Lines) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		n := min(len(rest), len(lineLengths)-len(b.pending))
		b.pending, rest = append(b.pending, rest[:n]...), rest[n:]
		if len(b.pending) == len(lineLengths) {
			if err := b.flush(); err != nil {
				return 0, err
			}
		}
	}
	return len(data), nil
}

func (b *base85Lines) flush() error {
	if len(b.pending) == 0 {
		return nil
	}
	line := append(b.w.AvailableBuffer(), lineLengths[len(b.pending)-1])
	for chunk := range slices.Chunk(b.pending, 4) {
		var group [4]byte
		var digits [5]byte
		copy(group[:], chunk)
		for i, value := 4, binary.BigEndian.Uint32(group[:]); i >= 0; i, value = i-1, value/85 {
			digits[i] = base85Digits[value%85]
		}
		line = append(line, digits[:]...)
	}
	b.pending = b.pending[:0]
	_, err := b.w.Write(append(line, '\n'))
	return err
}
