package runs

import (
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
)

// A run with a Pending transition has an empty file in this folder. It lets
// qubicle exec find an interrupted apply without reading every record.
func pendingDir() string { return filepath.Join(xdg.State(), "pending") }

func pendingFile(id string) string { return filepath.Join(pendingDir(), id) }

// Interrupted returns the runs that have a Pending transition. Its apply is still
// under way if the project is locked.
func Interrupted() []*Run {
	var found []*Run
	entries, err := os.ReadDir(pendingDir())
	for _, entry := range entries {
		if r, err := open(entry.Name()); err == nil { // List reports a run that cannot be read
			found = append(found, r)
		}
	}
	if err != nil { // the first release did not keep the folder
		found, _, _ = List("")
	}
	found = slices.DeleteFunc(found, func(r *Run) bool { return r.Pending == nil })
	if err != nil && len(found) == 0 && fsutil.Exists(root()) {
		_ = os.Mkdir(pendingDir(), 0o700)
	}
	return found
}
