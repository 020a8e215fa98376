// Package scratch gives each guest a temporary folder. If a guest is killed, the next one
// removes its folder.
package scratch

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/vm-side/git/snapshot"
)

// Folder is a guest's temporary folder. It stays locked while the guest runs, so Sweep can
// recognise an abandoned one.
type Folder struct {
	dir  string
	held *os.File
}

// Parent returns the folder that holds every guest's folder. The default is not /tmp,
// which on Qubes is small and in memory. It is not the home either, which in a disposable
// is on a volume that cannot be made ephemeral.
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
		case errors.Is(err, lock.ErrTaken): // another guest's Sweep is removing it
		case err == nil && fsutil.Exists(dir):
			return &Folder{dir, held}, nil
		case err == nil: // another guest's Sweep removed it before it was locked
			held.Close()
		case !os.IsNotExist(err):
			return nil, err
		}
	}
}

// Path returns the path of name in the folder.
func (f *Folder) Path(name string) string { return filepath.Join(f.dir, name) }

// HoldsOverlay reports whether the folder's file system is known to have all that an overlay's upper folder needs.
func (f *Folder) HoldsOverlay() bool { return snapshot.KeepsChangeTimes(int(f.held.Fd())) }

// Free removes a part of the folder.
func (f *Folder) Free(name string) {
	_ = fsutil.RemoveAll(f.Path(name)) // Remove tries again
}

// Remove deletes the folder.
func (f *Folder) Remove() {
	// Removing a large tree takes as long as writing it, and part of that is waiting for the disk.
	var removing errgroup.Group
	removing.SetLimit(8 * runtime.GOMAXPROCS(0))
	if root, err := os.OpenRoot(f.dir); err == nil {
		names, _ := fs.Glob(root.FS(), "*/workspace/*/*")
		for _, name := range names {
			removing.Go(func() error { return root.RemoveAll(name) })
		}
		_ = removing.Wait()
		root.Close()
	}
	removeAll(f.dir)
	f.held.Close()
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
				removeAll(dir)
			}
			held.Close()
		}
	}
}

func ours(f *os.File) bool {
	var stat syscall.Stat_t
	return syscall.Fstat(int(f.Fd()), &stat) == nil && int(stat.Uid) == os.Getuid()
}

// removeAll also removes the files of a container's other users, which its Init gives back
// unless it is killed. If that fails, the next Sweep tries again.
func removeAll(dir string) {
	if errors.Is(fsutil.RemoveAll(dir), fs.ErrPermission) {
		_ = exec.Command("podman", "unshare", "rm", "-rf", "--one-file-system", "--", dir).Run()
	}
}
