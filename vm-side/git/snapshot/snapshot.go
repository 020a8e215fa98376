package snapshot

import (
	"bufio"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
)

// batchSize is how many entries are in memory at a time, whatever the size of the project.
const batchSize = 16 << 10

// Store stores the files at paths and returns their entries. It skips a path that is
// neither a file nor a link.
//
// It does not use an index, because git compares time stamps only to the second, and the user
// must review the exact bytes. Hashing here is several times faster than in git, so git only
// stores the new blobs.
func (f *Folder) Store(store git.Store, paths []string) (stored []git.Entry, err error) {
	entries := make([]git.Entry, len(paths))
	for i, path := range paths {
		entries[i].Path = path
	}
	err = f.storeFiles(store, slices.Values(entries))(func(e git.Entry) { stored = append(stored, e) })
	return stored, err
}

// storeFiles returns a function that stores files, and passes their complete entries to add.
func (f *Folder) storeFiles(store git.Store, files iter.Seq[git.Entry]) func(add func(git.Entry)) error {
	return func(add func(git.Entry)) error {
		batch := make([]git.Entry, 0, 64)
		flush := func() error {
			if err := f.Hash(store.Format, batch); err != nil {
				return err
			}
			if err := f.storeMissing(store, batch); err != nil {
				return err
			}
			for _, e := range batch {
				if e.Mode != git.Absent {
					add(e)
				}
			}
			batch = batch[:0]
			return nil
		}
		for e := range files {
			batch = append(batch, e)
			if len(batch) == batchSize {
				if err := flush(); err != nil {
					return err
				}
			}
		}
		return flush()
	}
}

// Hash fills in the mode and ID of the entries that have no ID, from the files at their paths.
func (f *Folder) Hash(format git.Format, entries []git.Entry) error {
	var group errgroup.Group
	workers := min(runtime.GOMAXPROCS(0), 8, len(entries))
	for worker := range workers {
		group.Go(func() error {
			buffer := make([]byte, 128<<10)
			for i := worker; i < len(entries); i += workers {
				if entries[i].ID != "" {
					continue
				}
				if err := f.read(format, &entries[i], nil, buffer); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// Entry returns the mode of what is at path, and its ID if it is a file or a link.
func (f *Folder) Entry(format git.Format, path string, buffer []byte) (git.Entry, error) {
	e := git.Entry{Path: path}
	if err := f.read(format, &e, nil, buffer); err != nil || e.Mode != git.Absent {
		return e, err
	}
	info, err := f.Lstat(path)
	e.Mode = info.Mode
	return e, err
}

// read hashes one file, and writes it to fastImport if that is not nil. A file that shrinks meanwhile
// is read again, each time no further than before, so that a busy file cannot fail a snapshot.
func (f *Folder) read(format git.Format, e *git.Entry, fastImport io.Writer, buffer []byte) error {
	for limit := int64(math.MaxInt64); ; {
		n, err := f.readUpTo(limit, format, e, fastImport, buffer)
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		limit = n
	}
}

func (f *Folder) readUpTo(limit int64, format git.Format, e *git.Entry, fastImport io.Writer, buffer []byte) (n int64, _ error) {
	content, info, err := f.content(e.Path)
	if errors.Is(err, fs.ErrPermission) {
		return 0, failure.Hint(fmt.Errorf("cannot read %s: permission denied", untrusted.Name(e.Path)),
			"make it readable, or have git ignore it if it is untracked")
	}
	e.Mode, e.ID = info.Mode, ""
	if err != nil || e.Mode == git.Absent {
		return 0, err
	}
	defer content.Close()
	size, stamp := min(info.Stat.Size, limit), f.memory.reliable(&info.Stat)
	if fd, isFile := content.(descriptor); isFile && stamp != (Stamp{}) && f.HasWriter(int(fd)) {
		stamp = Stamp{}
	}
	hash := format.NewBlobHash(size)
	var to io.Writer = hash
	if fastImport != nil {
		fmt.Fprintf(fastImport, "blob\ndata %d\n", size)
		to = io.MultiWriter(hash, fastImport)
	}
	n, err = io.CopyBuffer(to, io.LimitReader(content, size), buffer)
	clear(buffer[:min(size-n, int64(len(buffer)))])
	for missing := size - n; err == nil && missing > 0; missing -= int64(len(buffer)) { // git waits for what was announced
		_, err = to.Write(buffer[:min(missing, int64(len(buffer)))])
	}
	if err != nil {
		return n, fmt.Errorf("cannot copy %s: %w", untrusted.Name(e.Path), err)
	} else if n < size {
		return n, io.ErrUnexpectedEOF
	}
	e.ID = hex.EncodeToString(hash.Sum(nil))
	if size == info.Stat.Size {
		f.memory.add(stamp, size, e.ID)
	}
	return n, nil
}

// storeMissing writes the blobs that store lacks. It reads them again, and so
// updates the entries of files that have changed since.
func (f *Folder) storeMissing(store git.Store, entries []git.Entry) error {
	var ids []string
	for _, e := range entries {
		if e.Mode != git.Absent {
			ids = append(ids, e.ID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	missing, err := store.Missing(git.Terminated(ids, '\n'))
	if err != nil || len(missing) == 0 {
		return err
	}

	from, to := io.Pipe()
	imported := make(chan error, 1)
	go func() {
		err := store.Run(from, nil, "fast-import", "--quiet", "--depth=0", "--big-file-threshold=8m")
		from.CloseWithError(err)
		imported <- err
	}()
	stream, buffer := bufio.NewWriterSize(to, 128<<10), make([]byte, 128<<10)
	for i := range entries {
		if len(missing) > 0 && entries[i].ID == missing[0] && err == nil { // git answers in order
			missing = missing[1:]
			err = f.read(store.Format, &entries[i], stream, buffer)
		}
	}
	if err == nil {
		err = stream.Flush()
	}
	to.Close()
	// If reading failed, that also made git fail, so the read error is the one to return.
	if importErr := <-imported; err == nil {
		return importErr
	}
	return err
}

// Holds reports whether the folder has the file e, and returns its modification time in nanoseconds.
func (f *Folder) Holds(format git.Format, e git.Entry, buffer []byte) (modified int64, _ bool) {
	info, _ := f.Lstat(e.Path)
	if info.Mode != e.Mode || e.Mode == git.Folder {
		return 0, false
	}
	found := git.Entry{Path: e.Path, ID: f.memory.find(f.memory.reliable(&info.Stat), format)}
	if found.ID == "" && f.read(format, &found, nil, buffer) != nil {
		return 0, false
	}
	return info.Stat.Mtim.Nano(), found.ID == e.ID
}
