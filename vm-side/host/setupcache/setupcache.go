// Package setupcache stores what a profile's setup or a dev container's build has produced, as
// archives that only a guest unpacks.
package setupcache

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
)

const (
	// maxTotal bounds all archives together. The newest one stays even if it is larger.
	maxTotal = 8 << 30
	// maxAge bounds how stale the parts of a result can be that its inputs do not pin.
	maxAge = 14 * 24 * time.Hour
)

// Key has everything that may shape the result of a setup.
type Key struct {
	Project, Subfolder exact.String
	// Inputs is the tree of the files that the setup sees.
	Inputs string
	// Plan has the command, its variables and files, and its isolation.
	Plan runproto.Plan
	// Recipe is set in place of Plan for an image.
	Recipe *runproto.Recipe `json:",omitempty"`
	// Profile stands for the gateway's rules, and Place for the layer and what is installed there.
	Profile string
	Place   exact.List
}

func dir() string { return filepath.Join(xdg.Cache(), "setup") }

func projectPrefix(root string) string { return fmt.Sprintf("%.8x-", sha256.Sum256([]byte(root))) }

func (k Key) path() string {
	encoded, _ := json.Marshal([]any{runproto.Version, k}) // another version may pack its result in another way
	return filepath.Join(dir(), fmt.Sprintf("%s%x.tar", projectPrefix(string(k.Project)), sha256.Sum256(encoded)))
}

// ImageName returns the name under which a guest loads the key's image.
func (k Key) ImageName() string { return ImageName(k.path()) }

// ImageName returns the name under which a guest loads a stored archive.
func ImageName(archive string) string {
	return runproto.BuiltPrefix + strings.TrimSuffix(filepath.Base(archive), ".tar")
}

// Open returns the stored archive, or nil.
func (k Key) Open() *os.File {
	f, err := os.Open(k.path())
	if err != nil {
		return nil
	}
	if info, err := f.Stat(); err != nil || time.Since(info.ModTime()) > maxAge {
		f.Close()
		return nil
	}
	return f
}

// Store stores an archive of at most limit bytes, and returns it.
func (k Key) Store(untrustedArchive io.Reader, limit int64) (_ *os.File, err error) {
	err = os.MkdirAll(dir(), 0o700)
	var f *os.File
	if err == nil {
		f, err = os.CreateTemp(dir(), projectPrefix(string(k.Project))+"*.new")
	}
	if err != nil {
		return nil, failure.Hint(err, "set XDG_CACHE_HOME to a folder that you can write")
	}
	defer os.Remove(f.Name())
	n, err := io.Copy(f, io.LimitReader(untrustedArchive, limit+1))
	if n > limit {
		err = fmt.Errorf("it is larger than %s", config.Size(limit))
	}
	if err == nil {
		err = f.Sync()
	}
	if err == nil {
		err = os.Rename(f.Name(), k.path())
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	evict(filepath.Base(k.path()))
	return f, nil
}

// evict deletes the oldest files until the rest are within the limits.
func evict(keep string) {
	entries, _ := os.ReadDir(dir()) // the next Store tries again
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, info := range files {
		total += info.Size()
		age := time.Since(info.ModTime())
		beingWritten := filepath.Ext(info.Name()) == ".new" && age < time.Hour
		if info.Name() != keep && !beingWritten && (total > maxTotal || age > maxAge || filepath.Ext(info.Name()) == ".new") {
			_ = os.Remove(filepath.Join(dir(), info.Name()))
		}
	}
}

// Drop deletes the archives of a project, or of all if root is empty, and returns how many there were.
func Drop(root string) (count int, err error) {
	entries, err := os.ReadDir(dir())
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, entry := range entries {
		if root == "" || strings.HasPrefix(entry.Name(), projectPrefix(root)) {
			count, err = count+1, errors.Join(err, os.RemoveAll(filepath.Join(dir(), entry.Name())))
		}
	}
	return count, err
}
