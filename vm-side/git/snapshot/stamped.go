package snapshot

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"iter"
	"maps"
	"slices"
	"strings"

	"qubicle/vm-side/git"
)

// record is one file of a list: its stamp, its mode, a space, its path and a NUL.
// The stamp is empty if the file could change and keep that.
type record string

const stampSize = 16

func appendRecord(list []byte, stamp Stamp, mode git.Mode, path string) []byte {
	list = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(list, stamp.Inode), uint64(stamp.Changed))
	return append(append(append(append(list, mode...), ' '), path...), 0)
}

func (r record) stamp() Stamp {
	return Stamp{binary.BigEndian.Uint64([]byte(r[:8])), int64(binary.BigEndian.Uint64([]byte(r[8:stampSize])))}
}

func (r record) mode() git.Mode {
	mode, _, _ := strings.Cut(string(r[stampSize:]), " ")
	return git.Mode(mode)
}

func (r record) path() string {
	_, path, _ := strings.Cut(string(r[stampSize:len(r)-1]), " ")
	return path
}

func readRecords(list io.Reader, readErr *error) iter.Seq[record] {
	return func(yield func(record) bool) {
		lines := bufio.NewScanner(list)
		lines.Buffer(make([]byte, 64<<10), bufio.MaxScanTokenSize)
		lines.Split(func(data []byte, _ bool) (int, []byte, error) {
			end := bytes.IndexByte(data[min(len(data), stampSize):], 0)
			if end < 0 {
				return 0, nil, nil
			}
			return stampSize + end + 1, data[:stampSize+end+1], nil
		})
		for lines.Scan() {
			if !yield(record(lines.Bytes())) {
				return
			}
		}
		*readErr = errors.Join(*readErr, lines.Err())
	}
}

// Stamped is a snapshot with the stamps that its files had, so that the next need read only what has changed.
type Stamped struct {
	Tree string
	List []byte
	// IsEdit is set if Tree was made from the earlier one, and so may need its objects. IsBetter
	// is set if this snapshot would save the next more work than the earlier one.
	IsEdit, IsBetter bool
}

// SnapshotSince is Snapshot for files that may be those of earlier, which may be empty.
// The folder objects has those of its objects that the store lacks.
func (l *Listing) SnapshotSince(store git.Store, earlier Stamped, objects string) (now Stamped, err error) {
	readErr := l.buffer.Flush()
	type version struct {
		record
		isKept bool
	}
	was := make(map[string]*version, min(l.Files, len(earlier.List)))
	for r := range readRecords(bytes.NewReader(earlier.List), &readErr) {
		was[r.path()] = &version{record: r}
	}
	var changed []record
	now.List = make([]byte, 0, len(earlier.List))
	for r := range l.records(&readErr) {
		if old := was[r.path()]; old != nil && old.record == r && r.stamp() != (Stamp{}) {
			now.List, old.isKept = append(now.List, r...), true
		} else {
			changed = append(changed, r)
		}
	}
	maps.DeleteFunc(was, func(_ string, old *version) bool { return old.isKept })
	const share = 8 // beyond which an edit takes longer than a new tree
	now.IsEdit = earlier.Tree != "" && max(len(changed), len(was)) <= l.Files/share
	if !now.IsEdit {
		now.List = nil
		now.Tree, err = store.WriteTree("", func(add func(git.Entry)) error { return l.storeStamped(store, l.records(&readErr), &now, add) })
		return now, errors.Join(err, readErr)
	}
	l.Folder.memory.forget()
	store.Repo = store.Borrowing(objects)
	var edits []git.Entry
	for path := range was { // first, because a file can take the place of a folder
		edits = append(edits, git.Entry{Path: path, Mode: git.Absent})
	}
	err = l.storeStamped(store, slices.Values(changed), &now, func(e git.Entry) { edits = append(edits, e) })
	if err := errors.Join(err, readErr); err != nil {
		return now, err
	}
	now.IsBetter = now.IsBetter || len(was) > len(changed)
	now.Tree, err = store.EditTree(earlier.Tree, edits)
	return now, err
}

// storeStamped stores files, and adds them to the list. A file keeps its stamp only if that was its stamp when it was read.
func (l *Listing) storeStamped(store git.Store, files iter.Seq[record], to *Stamped, add func(git.Entry)) error {
	var waiting []record
	return l.Folder.storeFiles(store, func(yield func(git.Entry) bool) {
		for r := range files {
			waiting = append(waiting, r)
			if !yield(l.entry(r)) {
				return
			}
		}
	})(func(e git.Entry) {
		i := slices.IndexFunc(waiting, func(r record) bool { return r.path() == e.Path }) // those before it have gone
		stamp := waiting[i].stamp()
		if stamp != (Stamp{}) && l.Folder.memory.current[stamp] != e.ID {
			stamp = Stamp{}
		}
		waiting = waiting[i+1:]
		to.List, to.IsBetter = appendRecord(to.List, stamp, e.Mode, e.Path), to.IsBetter || stamp != Stamp{}
		add(e)
	})
}
