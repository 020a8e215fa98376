package folders

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/vm-side/archive"
	"qubicle/vm-side/git/snapshot"
)

// style replaces nothing and follows no link.
var style = archive.Style{
	Existing:     archive.Keep,
	FileMode:     func(mode fs.FileMode) fs.FileMode { return mode | 0o400 },
	FileTimes:    true, // Python and build tools compare them to find stale files
	ExactFolders: true,
}

// Copy copies entries into the folder destination, except where a path is taken or lies below
// a file or a link. It clones the content where the file system can.
// It calls changed, from any goroutine, for each file that has been replaced, has gone or is being written.
func Copy(from *snapshot.Folder, destination string, entries []Entry, changed func(Entry)) error {
	to, err := os.OpenRoot(destination)
	if err != nil {
		return err
	}
	defer to.Close()
	folders := archive.Maker{Style: style}
	defer folders.Close()
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for batch := range slices.Chunk(entries, 256) {
		for _, e := range batch { // each comes before its content
			if !e.IsFolder() {
				continue
			} else if err := copyEntry(&folders, from, to, e, changed); err != nil {
				return cmp.Or(group.Wait(), err)
			}
		}
		group.Go(func() error {
			maker := archive.Maker{Style: style}
			defer maker.Close()
			for _, e := range batch {
				if e.IsFolder() {
					continue
				} else if err := copyEntry(&maker, from, to, e, changed); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return folders.SetFolderTimes()
}

func copyEntry(maker *archive.Maker, from *snapshot.Folder, to *os.Root, e Entry, changed func(Entry)) error {
	header, content, err := open(from, e)
	var stat unix.Stat_t
	if err != nil || content != nil && (unix.Fstat(int(content.Fd()), &stat) != nil || snapshot.StampOf(&stat) != e.Stamp || from.HasWriter(int(content.Fd()))) {
		changed(e)
	}
	if isGone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer content.Close()
	return maker.Make(to, e.Path, header, content)
}

// CopyAll copies the content of one folder into another.
func CopyAll(source, destination string) error {
	return copyListed(source, destination, func(from *snapshot.Folder) ([]Entry, error) { return List(from, ".", new(Unlimited), nil) })
}

// CopyPublic is CopyAll without what is private, whose paths it returns.
func CopyPublic(source, destination string) (leftOut []string, err error) {
	err = copyListed(source, destination, func(from *snapshot.Folder) (entries []Entry, err error) {
		entries, leftOut, err = ListPublic(from, ".", new(Unlimited), nil)
		return entries, err
	})
	return Absolute(source, leftOut), err
}

// Absolute returns the paths of names below dir.
func Absolute(dir string, names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, path.Join(dir, name))
	}
	return paths
}

func copyListed(source, destination string, list func(*snapshot.Folder) ([]Entry, error)) error {
	from, err := snapshot.OpenFolder(source)
	if err != nil {
		return err
	}
	defer from.Close()
	entries, err := list(from)
	if err != nil {
		return err
	}
	return Copy(from, destination, entries, func(Entry) {})
}

// WriteFile makes a file below dir, unless its path is taken or lies below a file or a link.
func WriteFile(dir, name, content string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	maker := archive.Maker{Style: archive.Style{Existing: archive.Keep}}
	defer maker.Close()
	return maker.Make(root, name, &archive.Header{Typeflag: archive.File, Mode: 0o644, Size: int64(len(content))}, strings.NewReader(content))
}
