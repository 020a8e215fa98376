package run

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
)

// Scratch is a guest's folder. Its lock tells it from one that a killed guest left.
type Scratch struct {
	dir  string
	lock *os.File
}

// scratchHome is not /tmp, which is small and in memory on Qubes. Nor is it the
// home, which in a disposable is on a volume that cannot be made ephemeral.
func scratchHome() string { return cmp.Or(os.Getenv("TMPDIR"), "/var/tmp") }

func scratchPrefix() string { return fmt.Sprintf("qubicle-%d-", os.Getuid()) }

// NewScratch makes an empty folder.
func NewScratch() (*Scratch, error) {
	SweepScratch()
	for {
		dir, err := os.MkdirTemp(scratchHome(), scratchPrefix())
		if err == nil {
			dir, err = filepath.Abs(dir)
		}
		if err != nil {
			return nil, failure.Hint(fmt.Errorf("cannot make the guest's folder: %w", err), "set TMPDIR to a folder with room for the project")
		}
		lock, err := fsutil.Lock(dir)
		switch {
		case err == nil && fsutil.Exists(dir):
			return &Scratch{dir, lock}, nil
		case err == nil: // another guest swept it away before we had the lock
			lock.Close()
		case !os.IsNotExist(err):
			return nil, err
		}
	}
}

// Path returns the place of name in the folder.
func (s *Scratch) Path(name string) string { return filepath.Join(s.dir, name) }

// Free removes parts of the folder.
func (s *Scratch) Free(names ...string) {
	for _, name := range names {
		_ = fsutil.RemoveAll(s.Path(name)) // Remove tries again
	}
}

// Remove deletes the folder.
func (s *Scratch) Remove() {
	// Removing a large tree takes as long as writing it, so all processors help.
	var removing errgroup.Group
	removing.SetLimit(runtime.GOMAXPROCS(0))
	if root, err := os.OpenRoot(s.dir); err == nil {
		names, _ := fs.Glob(root.FS(), "workspace/*/*")
		for _, name := range names {
			removing.Go(func() error { return root.RemoveAll(name) })
		}
		_ = removing.Wait()
		root.Close()
	}
	_ = fsutil.RemoveAll(s.dir) // the next sweep tries again
	s.lock.Close()
}

// SweepScratch removes the folders of this user's guests that are no longer alive.
func SweepScratch() {
	entries, _ := os.ReadDir(scratchHome())
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), scratchPrefix()) {
			continue
		}
		dir := filepath.Join(scratchHome(), entry.Name())
		if lock, err := fsutil.TryLock(dir); err == nil {
			if fsutil.Owned(lock) {
				_ = fsutil.RemoveAll(dir)
			}
			lock.Close()
		}
	}
}
