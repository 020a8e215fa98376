// Package cache writes the files of the cache folder that only save time.
package cache

import (
	"errors"
	"os"
	"path/filepath"
	"time"
)

const maxAge = 14 * 24 * time.Hour

// Save replaces a file in one step, and deletes the files beside it that have grown old. Unlike
// fsutil.WriteAtomic, it does not wait for the disk, and several processes may call it at once.
func Save(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir) // the next call tries again
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > maxAge {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	f, err := os.CreateTemp(dir, "new-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(data)
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
