package worktree

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// The agent goes on working during a checkpoint. If it renames a folder meanwhile, the checkpoint can find
// that folder under neither name, and applying it would delete the user's files.

// errTorn means that a checkpoint is to be taken again, after clockTick.
var errTorn = errors.New("files have come or gone meanwhile")

// clockTick is longer than the time by which a file system's clock can lag.
const clockTick = 15 * time.Millisecond

// doubtfulRemovals returns the sent files that tree lacks, and that have a folder above them which has changed since began.
func (c Collection) doubtfulRemovals(store git.Store, folder *snapshot.Folder, tree string, began time.Time) (doubtful []git.Entry, _ error) {
	changes, err := store.Changes(c.Manifest.Tree, tree)
	isBusy, isTaken := map[string]bool{}, map[string]bool{}
	hasChanged := func(dir string) bool {
		if _, isKnown := isBusy[dir]; !isKnown {
			info, _ := folder.Lstat(dir) // if it has gone, the folder above it tells when
			changed := time.Unix(info.Stat.Ctim.Unix())
			isBusy[dir] = changed.After(began.Add(-clockTick)) && changed.Before(time.Now().Add(clockTick))
		}
		return isBusy[dir]
	}
	for _, change := range changes {
		if change.NewMode != git.Absent {
			isTaken[change.Path] = true
			for dir := range fsutil.Parents(change.Path) {
				isTaken[dir+"/"] = true
			}
		}
	}
	for _, change := range changes {
		if change.NewMode != git.Absent {
			continue
		}
		above := slices.Collect(fsutil.Parents(change.Path))
		isReplaced := isTaken[change.Path+"/"] || slices.ContainsFunc(above, func(dir string) bool { return isTaken[dir] })
		if !isReplaced && slices.ContainsFunc(append(above, "."), hasChanged) {
			doubtful = append(doubtful, change.Old())
		}
	}
	return doubtful, err
}

// listsAgain reports whether a second listing finds the same files to exist as the first.
func (c Collection) listsAgain(ctx context.Context, first files, store git.Store, agent git.Repo) bool {
	second, err := c.list(ctx, first.Folder, store, agent)
	if err != nil {
		return false
	}
	defer second.Close()
	before, err := first.existence()
	after, secondErr := second.existence()
	return err == nil && secondErr == nil && maps.Equal(before, after)
}

// existence says which files exist. A quick one has only those that are new, and those that were sent and have gone.
func (f files) existence() (map[string]bool, error) {
	exists, err := f.Paths()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(f.touched))) {
		if exists[name] {
			delete(exists, name)
		} else {
			exists[name] = false
		}
	}
	return exists, err
}
