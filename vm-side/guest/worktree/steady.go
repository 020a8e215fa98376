package worktree

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// The agent goes on working during a checkpoint. If it renames a folder meanwhile, the checkpoint can find
// that folder under neither name, and applying it would delete the user's files.

// errTorn means that a checkpoint is to be taken again, after clockTick.
var errTorn = errors.New("files have come or gone meanwhile")

// clockTick is longer than the time by which a file system's clock can lag.
const clockTick = 15 * time.Millisecond

// steadiness is what the tries of one checkpoint have seen.
type steadiness struct {
	triesLeft int
	// sawMoves is set once files that git does not ignore have come or gone during a try.
	sawMoves bool
}

// goneName is the file in Scratch that lists the sent files which the last checkpoint lacked.
const goneName = "gone"

// settle returns errTorn if a try that began then is to be repeated. If the last try cannot be
// trusted either, it puts the files back into work that may only have been moving.
func (c Collection) settle(s *steadiness, store git.Store, folder *snapshot.Folder, work *runproto.Work, began time.Time, listsAgain bool) error {
	changes, err := store.Changes(c.Manifest.Tree, work.Tree)
	if err != nil {
		return err
	}
	saved, _ := os.ReadFile(filepath.Join(c.Scratch, goneName)) // the first checkpoint finds none
	wasGone := newFolderSet(strings.FieldsFunc(string(saved), isNUL))
	var gone []string
	var doubtful []git.Entry
	for _, e := range removals(changes) {
		isRecent, isBack := false, false
		if !wasGone[e.Path] {
			isRecent, isBack = lookAgain(folder, e.Path, began)
		}
		if isRecent || isBack {
			doubtful = append(doubtful, e)
		} else {
			gone = append(gone, e.Path)
		}
		s.sawMoves = s.sawMoves || isBack
	}
	s.sawMoves, s.triesLeft = s.sawMoves || !listsAgain, s.triesLeft-1
	if s.triesLeft > 0 && (doubtful != nil || !listsAgain) {
		return errTorn
	}
	if doubtful != nil && s.sawMoves {
		work.Problem = cmp.Or(work.Problem, "the agent kept moving files, so some that it may have removed are still there")
		work.Tree, err = store.EditTree(work.Tree, doubtful)
		doubtful = nil
	}
	for _, e := range doubtful {
		gone = append(gone, e.Path)
	}
	_ = os.WriteFile(filepath.Join(c.Scratch, goneName), []byte(strings.Join(gone, "\x00")), 0o600) // without it, they are looked at again
	return err
}

// removals returns the files that changes remove, unless another file or folder takes their place.
func removals(changes []git.Change) (removed []git.Entry) {
	isFile, isFolder := map[string]bool{}, map[string]bool{}
	for _, c := range changes {
		if c.NewMode != git.Absent {
			isFile[c.Path] = true
			for dir := range fsutil.Parents(c.Path) {
				isFolder[dir] = true
			}
		}
	}
	for _, c := range changes {
		if c.NewMode == git.Absent && !isFolder[c.Path] && !slices.ContainsFunc(slices.Collect(fsutil.Parents(c.Path)), func(dir string) bool { return isFile[dir] }) {
			removed = append(removed, c.Old())
		}
	}
	return removed
}

// lookAgain looks at the nearest folder above a file that was missing. It reports whether that has changed since began,
// and whether the file, or the next folder on the way to it, is there after all.
func lookAgain(folder *snapshot.Folder, whole string, began time.Time) (isRecent, isBack bool) {
	for name := whole; name != "."; name = path.Dir(name) {
		dir, err := folder.Open(path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
		if err != nil {
			continue
		}
		var inner, outer unix.Stat_t
		_, _ = unix.Fstatat(dir, path.Base(name), &inner, unix.AT_SYMLINK_NOFOLLOW), unix.Fstat(dir, &outer) // each is empty after an error
		unix.Close(dir)
		kind := inner.Mode & unix.S_IFMT
		isRecent = time.Unix(outer.Ctim.Unix()).After(began.Add(-clockTick))
		if name == whole {
			return isRecent, kind == unix.S_IFREG || kind == unix.S_IFLNK
		}
		return isRecent, kind == unix.S_IFDIR
	}
	return false, false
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
