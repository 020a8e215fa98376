package project

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/cache"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// savedHashes is the file that spares Pack reading the files which have not changed since the last time.
func (p Project) savedHashes() cache.Entry {
	return cache.Usual.For("hashes", p.Root, fsutil.Identity(p.Root))
}

func (p Project) saveHashes(folder *snapshot.Folder) {
	if hashes := folder.Learnt(); hashes != nil {
		_ = hashes.Save(p.savedHashes()) // a failure only costs time
	}
}

// AddTimes gives each file of the bundle its time in the project at root, if it is the same there and in
// the user's tree users. The others are as new as the workspace.
func (b *Bundle) AddTimes(root, users string) error {
	changes, err := b.Store.Changes(users, b.Tree)
	if err != nil {
		return err
	}
	agents := git.Paths(changes)
	folder, err := snapshot.OpenFolder(root)
	if err != nil {
		return nil // the project may have been removed
	}
	defer folder.Close()
	folder.Remember(Project{Root: root}.savedHashes().Path)
	var times bytes.Buffer
	buffer := make([]byte, 128<<10)
	err = b.Store.EachEntry(b.Tree, func(e git.Entry) {
		if _, isAgents := slices.BinarySearch(agents, e.Path); isAgents { // or it could test a guess at a file that was never sent
			return
		}
		if modified, isSame := folder.Holds(b.Store.Format, e, buffer); isSame {
			fmt.Fprintf(&times, "%d %s\x00", modified, e.Path)
		}
	})
	return errors.Join(err, os.WriteFile(filepath.Join(b.Store.PackDir(), runproto.TimesName), times.Bytes(), 0o600))
}
