package store

import (
	"context"
	"errors"
	"path/filepath"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
)

// A live run deletes the stores of older checkpoints. A reader keeps the
// store in place with a shared lock on its folder.

// Holding reads the record again, and calls do while a newer checkpoint cannot delete its
// result. It explains an error that comes from damage to the run.
func (r *Run) Holding(ctx context.Context, do func() error) error {
	release, err := r.hold()
	if err != nil {
		return err
	}
	defer release()
	return r.Explain(ctx, do())
}

func (r *Run) hold() (release func(), err error) {
	for previous := ""; ; {
		if err := r.Reload(); err != nil {
			return nil, err
		}
		// A store that is missing twice was not replaced. Explain reports the damage.
		if r.Result == nil || r.Result.Store == previous {
			return func() {}, nil
		}
		name := r.Result.Store
		held, err := lock.Share(filepath.Join(r.dir, name))
		if err == nil && fsutil.Exists(filepath.Join(r.dir, name)) {
			return func() { held.Close() }, nil
		}
		if err == nil {
			held.Close()
		}
		previous = name
	}
}

// removeUnlessHeld removes an entry of the run's folder. If a reader holds it, the
// end of the run or a Sweep does that.
func (r *Run) removeUnlessHeld(name string) {
	path := filepath.Join(r.dir, name)
	held, err := lock.Try(path)
	if errors.Is(err, lock.ErrTaken) {
		return
	}
	_ = fsutil.RemoveAll(path)
	if err == nil {
		held.Close()
	}
}
