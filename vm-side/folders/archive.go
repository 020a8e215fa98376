package folders

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/snapshot"
)

// Part is some of an archive: entries of Root, whose names get Prefix.
type Part struct {
	Prefix  string
	Root    *snapshot.Folder
	Entries []Entry
}

// ArchiveSize returns about how many bytes Pack writes.
func ArchiveSize(parts []Part) (size int64) {
	const block = 512
	for _, part := range parts {
		for _, e := range part.Entries {
			size += block
			if e.kind() == unix.S_IFREG {
				size += e.Size + block/2
			}
		}
	}
	return size
}

// Pack writes an archive. Times are cut to whole seconds.
func Pack(w io.Writer, parts []Part) error {
	buffered, buffer := bufio.NewWriterSize(w, 256<<10), make([]byte, 128<<10)
	archive := tar.NewWriter(buffered)
	for _, part := range parts {
		for _, e := range part.Entries {
			if err := part.pack(archive, e, buffer); err != nil {
				return err
			}
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (p Part) pack(archive *tar.Writer, e Entry, buffer []byte) error {
	content, target, err := open(p.Root, &e)
	if isGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer content.Close()
	header := &tar.Header{
		Name: path.Join(p.Prefix, e.Path), Linkname: target, Mode: int64(e.Mode & 0o777), ModTime: time.Unix(e.Modified.Sec, 0), Format: tar.FormatGNU,
		Typeflag: map[uint32]byte{unix.S_IFDIR: tar.TypeDir, unix.S_IFLNK: tar.TypeSymlink, unix.S_IFREG: tar.TypeReg}[e.kind()],
	}
	if content == nil {
		return archive.WriteHeader(header)
	}
	header.Size = e.Size
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	n, err := io.CopyBuffer(archive, io.LimitReader(content, e.Size), buffer)
	if err == nil && n < e.Size {
		err = failure.Hint(fmt.Errorf("%s changed while it was being read", untrusted.Name(e.Path)), "try again when no program is writing it")
	}
	return err
}

// Destination is the folder for the entries with one prefix.
type Destination struct {
	Root *snapshot.Folder
	// Skip, if set, names the paths to leave out.
	Skip func(name string) bool
}

// Unpack makes the entries of an archive, as create does, and reads no further than its end.
func Unpack(untrustedArchive io.Reader, byPrefix map[string]Destination, room runproto.Limits) error {
	made := map[*snapshot.Folder][]Entry{}
	for archive := tar.NewReader(untrustedArchive); ; {
		untrustedHeader, err := archive.Next()
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
		prefix, name, _ := strings.Cut(untrustedHeader.Name, "/")
		to, known := byPrefix[prefix+"/"]
		kind := map[byte]uint32{tar.TypeDir: unix.S_IFDIR, tar.TypeSymlink: unix.S_IFLNK, tar.TypeReg: unix.S_IFREG}[untrustedHeader.Typeflag]
		e := Entry{Path: name, Mode: kind | uint32(untrustedHeader.Mode&0o777), Size: untrustedHeader.Size, Modified: unix.Timespec{Sec: untrustedHeader.ModTime.Unix()}}
		switch {
		case !known || kind == 0 || !filepath.IsLocal(name) || path.Clean(name) != name || len(name) >= unix.PathMax:
			return fmt.Errorf("it holds %.200q, which is not a file, folder or link of the workspace or the home folder", untrustedHeader.Name)
		case to.Skip != nil && to.Skip(name):
			continue
		case !take(&room, e):
			return errors.New("it holds more than max_size or max_files allows")
		case e.IsFolder():
			made[to.Root] = append(made[to.Root], e)
		}
		if err := create(to.Root, e, archive, untrustedHeader.Linkname); err != nil {
			return err
		}
	}
	for root, entries := range made {
		if err := SetFolderTimes(root, entries); err != nil {
			return err
		}
	}
	return nil
}
