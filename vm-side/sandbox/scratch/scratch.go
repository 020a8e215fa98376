// Package scratch gives a guest a folder that does not outlive it for long, even
// if it is killed.
package scratch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
)

// Folder is a guest's folder. Its lock tells it from one that a killed guest left.
type Folder struct {
	dir  string
	held *os.File
}

// Parent returns the folder that holds every guest's folder. It is not /tmp, which is small and in memory on Qubes. Nor is it the
// home, which in a disposable is on a volume that cannot be made ephemeral.
func Parent() string { return cmp.Or(os.Getenv("TMPDIR"), "/var/tmp") }

func prefix() string { return fmt.Sprintf("qubicle-%d-", os.Getuid()) }

// New makes an empty folder.
func New() (*Folder, error) {
	Sweep()
	for {
		dir, err := os.MkdirTemp(Parent(), prefix())
		if err == nil {
			dir, err = filepath.Abs(dir)
		}
		if err != nil {
			return nil, failure.Hint(fmt.Errorf("cannot make the guest's folder: %w", err), "set TMPDIR to a folder with room for the project")
		}
		held, err := lock.Try(dir)
		switch {
		case errors.Is(err, lock.ErrTaken): // another guest is sweeping it away
		case err == nil && fsutil.Exists(dir):
			return &Folder{dir, held}, nil
		case err == nil: // another guest swept it away before we had the lock
			held.Close()
		case !os.IsNotExist(err):
			return nil, err
		}
	}
}

// Path returns the place of name in the folder.
func (s *Folder) Path(name string) string { return filepath.Join(s.dir, name) }

// Free removes parts of the folder.
func (s *Folder) Free(names ...string) {
	for _, name := range names {
		_ = fsutil.RemoveAll(s.Path(name)) // Remove tries again
	}
}

// Remove deletes the folder.
func (s *Folder) Remove() {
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
	s.held.Close()
}

// Sweep removes the folders of this user's guests that are no longer alive.
func Sweep() {
	entries, _ := os.ReadDir(Parent())
	for _, entry := range entries {
		if !entry.IsDir() || !strings.HasPrefix(entry.Name(), prefix()) {
			continue
		}
		dir := filepath.Join(Parent(), entry.Name())
		if held, err := lock.Try(dir); err == nil {
			if ours(held) {
				_ = fsutil.RemoveAll(dir)
			}
			held.Close()
		}
	}
}

func ours(f *os.File) bool {
	var stat syscall.Stat_t
	return syscall.Fstat(int(f.Fd()), &stat) == nil && int(stat.Uid) == os.Getuid()
}
