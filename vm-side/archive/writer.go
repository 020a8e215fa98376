package archive

import (
	"archive/tar"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// The formats that a Header can ask for.
const (
	// Compact takes the least room for long names, and cuts times to whole seconds.
	Compact = tar.FormatGNU
	// Precise keeps the fractions of a second.
	Precise = tar.FormatPAX
)

const bufferSize = 256 << 10

// Writer adds entries to an archive.
type Writer struct {
	// Owners makes AddPath record owners, and the set-ID and sticky bits.
	Owners bool

	entries *tar.Writer
	buffer  []byte
}

// Write writes an archive of the entries that fill adds. If fill fails, the archive gets no
// end, so that no Reader takes it for a whole one.
func Write(w io.Writer, fill func(*Writer) error) error {
	entries := tar.NewWriter(w)
	if err := fill(&Writer{entries: entries, buffer: make([]byte, bufferSize)}); err != nil {
		return err
	}
	return entries.Close()
}

// Add adds an entry. For a File, it reads header.Size bytes of content.
func (w *Writer) Add(header *Header, content io.Reader) error {
	if err := w.entries.WriteHeader(header); err != nil || header.Typeflag != File {
		return err
	}
	n, err := io.CopyBuffer(w.entries, io.LimitReader(content, header.Size), w.buffer)
	if err == nil && n < header.Size {
		return changed(header.Name)
	}
	return err
}

// AddPath adds what is at path under name. It follows no link there, and reads no special file.
func (w *Writer) AddPath(name, path string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	switch info.Mode().Type() {
	case 0:
		return w.addFile(name, path)
	case fs.ModeDir:
		return w.Add(w.describe(name, Folder, info), nil)
	case fs.ModeSymlink:
		header := w.describe(name, Symlink, info)
		header.Linkname, err = os.Readlink(path)
		if err != nil {
			return err
		}
		return w.Add(header, nil)
	}
	return w.Add(w.describe(name, Special, info), nil)
}

func (w *Writer) addFile(name, path string) error {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return changed(path)
	}
	header := w.describe(name, File, info)
	header.Size = info.Size()
	return w.Add(header, f)
}

func (w *Writer) describe(name string, kind byte, info fs.FileInfo) *Header {
	header := &Header{Name: name, Typeflag: kind, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime()}
	if w.Owners {
		stat := info.Sys().(*syscall.Stat_t)
		header.Uid, header.Gid, header.Mode = int(stat.Uid), int(stat.Gid), int64(stat.Mode&0o7777)
	}
	return header
}

func changed(name string) error {
	return failure.Hint(fmt.Errorf("%s changed while it was being read", untrusted.Name(name)), "try again when no program is writing it")
}
