// Package cache names, writes and evicts the files of the cache folder, which only save time.
// Any number of processes may use it at once. Only a write evicts, so a hit costs no more than
// reading the file.
package cache

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/xdg"
)

const (
	// unfinished ends the name of a file that is being written. After abandonedAfter without
	// a change, its writer is taken to have died.
	unfinished, abandonedAfter = ".new", time.Hour
)

// Policy applies to all the files in one folder. A limit of zero means none.
type Policy struct {
	// MaxAge counts from when an entry was written or last marked as used.
	MaxAge time.Duration
	// MaxSize bounds all entries together. The one just written stays even if it is larger.
	MaxSize int64
	// Durable makes a write wait for the disk. It is for entries whose reader could not tell
	// that a crash has damaged them.
	Durable bool
}

// Usual is the policy for small entries. After two weeks, one most likely belongs to finished work.
var Usual = Policy{MaxAge: 14 * 24 * time.Hour}

// Entry is a file that may not exist.
type Entry struct {
	Path string
	Policy
}

// At returns the entry with this path below the cache folder.
func (p Policy) At(name string) Entry { return Entry{filepath.Join(xdg.Cache(), name), p} }

// For returns the entry in folder that the printed values of key identify.
func (p Policy) For(folder string, key ...any) Entry {
	digest := sha256.New()
	for _, part := range key {
		fmt.Fprint(digest, part, "\x00")
	}
	return p.At(fmt.Sprintf("%s/%.16x", folder, digest.Sum(nil)))
}

// MarkUsed starts the entry's age anew, and reports whether it exists.
func (e Entry) MarkUsed() bool { return os.Chtimes(e.Path, time.Time{}, time.Now()) == nil }

// Open returns nil if the entry is missing or too old.
func (e Entry) Open() *os.File {
	f, err := os.Open(e.Path)
	if err != nil {
		return nil
	}
	if info, err := f.Stat(); err != nil || e.isTooOld(info) {
		f.Close()
		return nil
	}
	return f
}

// Save is Write for content that is at hand.
func (e Entry) Save(content []byte) error {
	f, err := e.Write(func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
	if err != nil {
		return err
	}
	return f.Close()
}

// Write replaces the entry in one step unless fill fails, and then evicts others. It returns
// the open file, which stays readable even if another process evicts it.
func (e Entry) Write(fill func(io.Writer) error) (*os.File, error) {
	dir, name := filepath.Split(e.Path)
	err := os.MkdirAll(dir, 0o700)
	var f *os.File
	if err == nil {
		f, err = os.CreateTemp(dir, name+".*"+unfinished)
	}
	if err != nil {
		return nil, failure.Hint(err, "set XDG_CACHE_HOME to a folder that you can write")
	}
	err = fill(f)
	if err == nil && e.Durable {
		err = f.Sync()
	}
	if err == nil {
		err = os.Rename(f.Name(), e.Path)
	}
	if err != nil {
		f.Close()
		_ = os.Remove(f.Name()) // or else a later write evicts it
		return nil, err
	}
	e.evict(dir, name)
	return f, nil
}

func (p Policy) isTooOld(info fs.FileInfo) bool {
	return p.MaxAge > 0 && time.Since(info.ModTime()) > p.MaxAge
}

// evict deletes the oldest files in dir, other than keep, until the rest are within the limits.
// It reports no error, because the next write tries again.
func (p Policy) evict(dir, keep string) {
	entries, _ := os.ReadDir(dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && !info.IsDir() {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, info := range files {
		total += info.Size()
		doomed := p.isTooOld(info) || p.MaxSize > 0 && total > p.MaxSize
		if filepath.Ext(info.Name()) == unfinished {
			doomed = time.Since(info.ModTime()) > abandonedAfter
		}
		if doomed && info.Name() != keep {
			_ = os.Remove(filepath.Join(dir, info.Name()))
		}
	}
}
