package store

import (
	"errors"
	"path/filepath"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
)

// A live run deletes the stores of older checkpoints. A reader keeps the
// store in place with a shared lock on its folder.

// Hold reads the record again, and keeps its result's store from being deleted
// by a newer checkpoint until release is called.
func (r *Run) Hold() (release func(), err error) {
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
			return func() {
				held.Close()
				if now, err := open(r.ID); err == nil && !now.hasStore(name) {
					r.removeUnlessHeld(name)
				}
			}, nil
		}
		if err == nil {
			held.Close()
		}
		previous = name
	}
}

// removeUnlessHeld removes an entry of the run's folder. If a reader holds it, that
// reader removes it, or else the end of the run or its drop does.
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
