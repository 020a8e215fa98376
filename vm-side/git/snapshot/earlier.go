package snapshot

import (
	"errors"
	"sync"

	"qubicle/vm-side/git"
)

// Earlier is a tree that a Listing is compared with.
type Earlier struct {
	tree  string
	files func() (map[string]git.Entry, error)
}

// ReadEarlier begins to read a tree of store, which goes on while the files are being listed.
func ReadEarlier(store git.Store, tree string) Earlier {
	e := Earlier{tree, sync.OnceValues(func() (map[string]git.Entry, error) {
		files := map[string]git.Entry{}
		return files, store.EachEntry(tree, func(e git.Entry) {
			if e.Mode != git.Folder {
				files[e.Path] = e
			}
		})
	})}
	go func() { _, _ = e.files() }() // it keeps its result
	return e
}

// SnapshotLike is Snapshot for files that are mostly those of earlier.
func (l *Listing) SnapshotLike(store git.Store, earlier Earlier) (string, error) {
	old, err := earlier.files()
	readErr := errors.Join(err, l.buffer.Flush())
	var changed []string
	listed := map[string]bool{}
	for e := range l.entries(nil, &readErr) {
		listed[e.Path] = true
		if old[e.Path] != e {
			changed = append(changed, e.Path)
		}
	}
	stored, err := l.Folder.Store(store, changed)
	if err := errors.Join(err, readErr); err != nil {
		return "", err
	}
	var removed []git.Entry
	for _, path := range changed { // it may have gone since it was listed
		listed[path] = false
	}
	for path := range old {
		if !listed[path] {
			removed = append(removed, git.Entry{Path: path, Mode: git.Absent})
		}
	}
	return store.EditTree(earlier.tree, append(removed, stored...))
}
