package project

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git/snapshot"
)

const (
	// minHashes is the number of files from which saving their hashes is worth it.
	minHashes    = 200
	maxHashesAge = 14 * 24 * time.Hour
)

func hashesDir() string { return filepath.Join(xdg.Cache(), "hashes") }

// hashesPath names the file that spares Pack reading the files which have not changed since the last time.
func (p Project) hashesPath() string {
	return filepath.Join(hashesDir(), fmt.Sprintf("%.16x", sha256.Sum256([]byte(p.Root+fsutil.Identity(p.Root)))))
}

// saveHashes reports no error, because a failure only costs time.
func (p Project) saveHashes(hashes snapshot.Hashes) {
	if len(hashes) < minHashes || os.MkdirAll(hashesDir(), 0o700) != nil || hashes.Save(p.hashesPath()) != nil {
		return
	}
	entries, _ := os.ReadDir(hashesDir())
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > maxHashesAge {
			_ = os.Remove(filepath.Join(hashesDir(), entry.Name()))
		}
	}
}
