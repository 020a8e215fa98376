package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/vm-side/shelf"
)

// A folder with no record that is this old is not about to get one.
const strayAge = time.Minute

// Sweep removes what killed processes have left, and the checkpoints that were being read when
// their run thinned them out. What it cannot remove now, a later Sweep will.
func Sweep() {
	shelf.Sweep()
	entries, err := os.ReadDir(root())
	hasPending, isIndexed := false, fsutil.Exists(pendingDir())
	for _, entry := range entries {
		dir := filepath.Join(root(), entry.Name())
		if !entry.IsDir() || isCommand(entry.Name()) && fsutil.Exists(filepath.Join(dir, recordName)) && !strings.HasSuffix(dir, droppedSuffix) {
			continue
		}
		if isIndexed && isTidy(dir) {
			continue
		}
		live := lock.Held(dir)
		r, err := open(entry.Name())
		hasPending = hasPending || r.Pending != nil
		switch isMissing := errors.Is(err, fs.ErrNotExist); {
		case live:
		case err == nil && r.State != Running:
			r.removeTemporaries()
		case isMissing && r.Session:
			_ = r.Drop()
		case isMissing || strings.HasSuffix(dir, droppedSuffix):
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > strayAge {
				_ = fsutil.RemoveAll(dir)
			}
		}
	}
	if err == nil && !hasPending { // from now on the index is complete
		_ = os.Mkdir(pendingDir(), 0o700)
	}
}

// removeTemporaries removes all that the record does not name and nobody is reading.
func (r *Run) removeTemporaries() {
	r.removeUnnamed(func(name string) bool {
		if name == filepath.Base(r.Socket()) { // on which a holder that checks the result can still be stopped
			return !r.IsBusy()
		}
		return !isLasting(name)
	})
}

// isLasting also takes a name that starts like a lasting one, under which another command may be saving a file.
func isLasting(name string) bool {
	lasting := []string{recordName, appliedName, continuedName, shownName, sentName, outputName, checkPrefix, commentsName, inboxName, memoryName, unappliedName}
	return slices.ContainsFunc(lasting, func(kept string) bool { return strings.HasPrefix(name, kept) })
}

// isTidy spares Sweep reading the record of a run that has one result and nothing else to remove.
func isTidy(dir string) bool {
	entries, _ := os.ReadDir(dir) // Sweep then takes a closer look
	others := slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return isLasting(entry.Name()) })
	return len(others) == 1 && strings.HasPrefix(others[0].Name(), resultPrefix) && fsutil.Exists(filepath.Join(dir, recordName)) && !strings.HasSuffix(dir, droppedSuffix)
}

// removeUnnamed removes the matching entries of the run's folder, except the stores of its results.
func (r *Run) removeUnnamed(matches func(name string) bool) {
	entries, _ := os.ReadDir(r.dir)
	for _, entry := range entries {
		if name := entry.Name(); matches(name) && !r.hasStore(name) {
			r.removeUnlessHeld(name)
		}
	}
}
