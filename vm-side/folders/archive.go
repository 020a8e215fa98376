package folders

import (
	"bufio"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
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
	buffered := bufio.NewWriterSize(w, 256<<10)
	err := archive.Write(buffered, func(out *archive.Writer) error {
		for _, part := range parts {
			for _, e := range part.Entries {
				if err := part.pack(out, e); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return buffered.Flush()
}

func (p Part) pack(out *archive.Writer, e Entry) error {
	header, content, err := open(p.Root, e)
	if isGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer content.Close()
	header.Name, header.Format = path.Join(p.Prefix, e.Path), archive.Compact
	return out.Add(header, content)
}

// Unpack makes the entries of an archive in a workspace and a home, and replaces nothing. It leaves out
// the paths of the workspace that skip names, and reads no further than the archive's end.
// An archive with no limits must be the caller's own, and is unpacked on all processors.
func Unpack(untrustedArchive io.Reader, workspace, home *os.Root, skip func(name string) bool, limits runproto.Limits) error {
	return archive.Extract(untrustedArchive, archive.Policy{
		Place: func(untrustedHeader *archive.Header) (*os.Root, string, error) {
			switch prefix, name, _ := strings.Cut(untrustedHeader.Name, "/"); {
			case prefix+"/" == runproto.ArchiveHome:
				return home, name, nil
			case prefix+"/" != runproto.ArchiveWorkspace:
				return nil, "", archive.ErrUnwanted
			case skip(name):
				return nil, "", nil
			default:
				return workspace, name, nil
			}
		},
		Kinds:  []byte{archive.File, archive.Folder, archive.Symlink},
		Wanted: "a file, folder or link of the workspace or the home folder",
		Limits: limits,
		Style:  style,

		AnyOrder: limits == Unlimited,
	})
}
