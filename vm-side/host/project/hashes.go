package project

import (
	"qubicle/internal/cache"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git/snapshot"
)

// minHashes is the number of files from which saving their hashes is worth it.
const minHashes = 200

// savedHashes is the file that spares Pack reading the files which have not changed since the last time.
func (p Project) savedHashes() cache.Entry {
	return cache.Usual.For("hashes", p.Root, fsutil.Identity(p.Root))
}

func (p Project) saveHashes(hashes snapshot.Hashes) {
	if len(hashes) >= minHashes {
		_ = hashes.Save(p.savedHashes()) // a failure only costs time
	}
}
