package project

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"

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

// AddTimes gives each file of the bundle that is the same as in the project at root its time there.
// The others are as new as the workspace, so a build that was up to date in the project is so for the rest.
func (b *Bundle) AddTimes(root string) error {
	folder, err := snapshot.OpenFolder(root)
	if err != nil {
		return nil //nolint:nilerr // the project may have been removed
	}
	defer folder.Close()
	folder.Remember(Project{Root: root}.savedHashes().Path)
	var times bytes.Buffer
	buffer := make([]byte, 128<<10)
	err = b.Store.EachEntry(b.Tree, func(e git.Entry) {
		if modified, isSame := folder.Holds(b.Store.Format, e, buffer); isSame {
			fmt.Fprintf(&times, "%d %s\x00", modified, e.Path)
		}
	})
	return errors.Join(err, os.WriteFile(filepath.Join(b.Store.PackDir(), runproto.TimesName), times.Bytes(), 0o600))
}
