package project

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git/snapshot"
)

// minHashes is the number of files from which saving their hashes is worth it.
const minHashes = 200

// hashesPath names the file that spares Pack reading the files which have not changed since the last time.
func (p Project) hashesPath() string {
	return filepath.Join(xdg.Cache(), "hashes", fmt.Sprintf("%.16x", sha256.Sum256([]byte(p.Root+fsutil.Identity(p.Root)))))
}

func (p Project) saveHashes(hashes snapshot.Hashes) {
	if len(hashes) >= minHashes {
		_ = hashes.Save(p.hashesPath()) // a failure only costs time
	}
}
