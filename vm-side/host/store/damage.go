package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
)

// ErrDamaged means that a run's stored files are missing or corrupt.
var ErrDamaged = errors.New("is damaged")

// Unreadable is the error for a run whose record cannot be used. Nothing is then
// known about its project.
type Unreadable struct {
	ID string
	// Changed is when the run was last written to.
	Changed time.Time
	reason  error
}

func (u *Unreadable) Error() string { return u.reason.Error() }

func (r *Run) unreadable(reason error) error {
	u := &Unreadable{ID: filepath.Base(r.dir), Changed: time.Now(), reason: reason}
	if info, err := os.Stat(r.dir); err == nil {
		u.Changed = info.ModTime()
	}
	return u
}

func (r *Run) hasResultStore() bool {
	entries, _ := os.ReadDir(r.dir)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), resultPrefix) })
}

// Latest returns the one of the wanted runs for which when gives the latest time, or nil if
// there is none. It refuses to choose if an unreadable run could be the one.
func Latest(wanted func(*Run) bool, when func(*Run) time.Time) (*Run, error) {
	found, unreadable, err := List("")
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(r *Run) bool { return r.Session || !wanted(r) })
	var latest *Run
	if len(found) > 0 {
		latest = slices.MaxFunc(found, func(a, b *Run) int { return when(a).Compare(when(b)) })
	}
	const clockTick = 10 * time.Millisecond // a folder's time can be this much too early
	for _, u := range unreadable {
		if latest == nil || u.Changed.Add(clockTick).After(when(latest)) {
			return nil, fmt.Errorf("cannot tell which run is the latest, because run %s cannot be read: %w\n"+
				"      or name the run that you mean; qubicle list shows them", u.ID, u)
		}
	}
	return latest, nil
}

// Explain returns err, or a better error if git failed because the run's store is damaged.
func (r *Run) Explain(ctx context.Context, err error) error {
	_, fromGit := errors.AsType[*git.Error](err)
	if r.Result == nil || !fromGit && !errors.Is(err, git.ErrMissing) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !fsutil.Exists(r.dir) {
		return fmt.Errorf("run %s has just been dropped", r.ID)
	}
	args := []string{"rev-list", "--quiet", "--objects", "--verify-objects", r.Sent.Tree, r.Result.Tree}
	if r.Pending != nil {
		args = append(args, r.Pending.Before, r.Pending.After)
	}
	if last := r.LastJoin(""); last != nil {
		args = append(args, last.Files.Before, last.Files.After, last.From, last.To)
	}
	if tips := r.Result.Tips(); len(tips) > 0 {
		args = slices.Concat(args, tips, git.Excluding(r.Users().Commits()...))
	}
	store := r.Store(ctx)
	if _, damaged := errors.AsType[*git.Error](store.Run(nil, nil, args...)); !damaged && fsutil.Exists(store.Dir) {
		return err
	}
	return failure.Hint(fmt.Errorf("run %s %w: files under %s are missing or corrupt", r.ID, ErrDamaged, r.dir),
		"restore that folder from a backup, or remove the run with qubicle drop %s", r.ID)
}
