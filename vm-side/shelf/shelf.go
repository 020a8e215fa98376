// Package shelf keeps folders that save a project's later runs work. A folder never changes once it
// is there, and is not deleted while a run holds it. So it lies in the state folder, and not in the cache.
package shelf

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/xdg"
)

const (
	maxOnShelf, maxOfKind = 2, 8
	maxAge                = 14 * 24 * time.Hour
	// unfinished ends the name of a folder that is being filled or deleted.
	unfinished = ".new"
)

// Checkouts is the kind of folder that holds a project's files.
const Checkouts = "checkouts"

// Shelf has the folders of one kind that the runs of a project and profile share.
type Shelf struct{ Kind, Project, Profile string }

func digest(text string) string { return fmt.Sprintf("%.12x-", sha256.Sum256([]byte(text))) }

// boot keeps a folder from outliving a crash, after which files may lack their content.
func boot() string {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return digest(rand.Text())
	}
	return digest(string(id))
}

func root() string { return filepath.Join(xdg.State(), "shelf") }

func (s Shelf) dir() string    { return filepath.Join(root(), s.Kind) }
func (s Shelf) prefix() string { return digest(s.Project) + digest(s.Profile) + boot() }

// Path returns where the folder with this key is, if it exists.
func (s Shelf) Path(key string) string { return filepath.Join(s.dir(), s.prefix()+digest(key)) }

// NewestFirst lists dir by modification time.
func NewestFirst(dir string) (infos []fs.FileInfo) {
	entries, _ := os.ReadDir(dir) // a folder that cannot be listed counts as empty
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			infos = append(infos, info)
		}
	}
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return infos
}

// Paths returns the shelf's folders, with the one that was used last first.
func (s Shelf) Paths() (paths []string) {
	prefix := s.prefix()
	for _, info := range NewestFirst(s.dir()) {
		if strings.HasPrefix(info.Name(), prefix) && filepath.Ext(info.Name()) != unfinished {
			paths = append(paths, filepath.Join(s.dir(), info.Name()))
		}
	}
	return paths
}

// Hold keeps a folder from being deleted until the file is closed. It returns nil if the folder has gone.
func Hold(path string) *os.File {
	held, err := lock.Share(path)
	if err != nil {
		return nil
	} else if !fsutil.Exists(path) {
		held.Close()
		return nil
	}
	return held
}

// MarkUsed puts a folder first in Paths, and so last in line for deletion.
func MarkUsed(path string) {
	_ = os.Chtimes(path, time.Time{}, time.Now()) // a failure only costs time
}

// Add puts a folder at Path(key) and holds it. Then it deletes those that are too many or too old.
func (s Shelf) Add(key string, fill func(dir string) error) (*os.File, error) {
	dir := s.Path(key) + rand.Text() + unfinished
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	held, err := lock.Share(dir)
	if err == nil {
		err = fill(dir)
	}
	if err == nil {
		err = os.Rename(dir, s.Path(key))
	}
	if err != nil {
		held.Close()
		return nil, errors.Join(err, fsutil.RemoveAll(dir))
	}
	MarkUsed(s.Path(key)) // the file system's own clock is coarse
	s.evict()
	return held, nil
}

// AwaitTurn lets the runs of a group make one folder between them. It gives up on a run that has been stopped.
func (s Shelf) AwaitTurn() (done func()) {
	const patience, pause = 2 * time.Minute, 20 * time.Millisecond
	for start := time.Now(); time.Since(start) < patience; time.Sleep(pause) {
		if held, err := lock.Slot("shelf-"+digest(fmt.Sprint(s)), 1); !errors.Is(err, lock.ErrTaken) {
			return func() { held.Close() }
		}
	}
	return func() {}
}

// Sweep deletes the folders that are too old, or from before the last boot.
func Sweep() {
	for _, kind := range NewestFirst(root()) {
		Shelf{Kind: kind.Name()}.evict()
	}
}

func (s Shelf) evict() {
	total, onShelf, now := 0, map[string]int{}, boot()
	for _, info := range NewestFirst(s.dir()) {
		prefix, _, isOfThisBoot := strings.Cut(info.Name(), now)
		isUnfinished, age := filepath.Ext(info.Name()) == unfinished, time.Since(info.ModTime())
		switch {
		case isUnfinished && age < time.Minute: // it may not be held yet
		case !isUnfinished && isOfThisBoot && total < maxOfKind && onShelf[prefix] < maxOnShelf && age < maxAge:
			total++
			onShelf[prefix]++
		default:
			_, _ = remove(filepath.Join(s.dir(), info.Name())) // the next Add tries again
		}
	}
}

// remove deletes a folder unless it is held.
func remove(path string) (isRemoved bool, _ error) {
	held, err := lock.Try(path)
	if err != nil {
		return false, nil // it is in use, or has gone
	}
	defer held.Close()
	if err := os.Rename(path, path+unfinished); err != nil {
		return false, err
	}
	return true, fsutil.RemoveAll(path + unfinished)
}

// Drop deletes the folders of a project, or of all if that is empty, unless they are held. It counts the Checkouts.
func Drop(project string) (checkouts int, err error) {
	for _, kind := range NewestFirst(root()) {
		for _, info := range NewestFirst(filepath.Join(root(), kind.Name())) {
			if project != "" && !strings.HasPrefix(info.Name(), digest(project)) {
				continue
			}
			isRemoved, problem := remove(filepath.Join(root(), kind.Name(), info.Name()))
			err = errors.Join(err, problem)
			if isRemoved && kind.Name() == Checkouts {
				checkouts++
			}
		}
	}
	return checkouts, err
}
