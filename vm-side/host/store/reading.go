package store

import (
	"bytes"
	"encoding/gob"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/vm-side/git"
)

// shownName is the file that holds a run's Reading.
const shownName = "shown"

// Reading is what a person has been shown of a run. Once a run has one, apply takes nothing else.
type Reading struct {
	At time.Time
	// Checkpoint is the number of the result whose whole diff Files has, or 0.
	Checkpoint int
	// Files has, for each path, the change that was shown last. An earlier one does not
	// count, because the person may have rejected it.
	Files map[string]git.Change
	// Tips has the commits that were shown, each with all that leads to it.
	Tips []string
}

// Saw records a diff that showed these changes, and no other, at the paths that it covers.
func (r *Reading) Saw(changes []git.Change, covers func(path string) bool) {
	maps.DeleteFunc(r.Files, func(path string, _ git.Change) bool { return covers(path) })
	for _, c := range changes {
		if covers(c.Path) {
			r.Files[c.Path] = c
		}
	}
}

// SawComparison records a diff that started from the files of which first is the reading.
// The two add up.
func (r *Reading) SawComparison(first *Reading, changes []git.Change, covers func(path string) bool) {
	sum := map[string]git.Change{}
	if first != nil {
		maps.Copy(sum, first.Files)
	}
	for _, c := range changes {
		if before, read := sum[c.Path]; read && before.New() == c.Old() {
			c.OldMode, c.OldID = before.OldMode, before.OldID
		}
		sum[c.Path] = c
	}
	for path, c := range sum {
		if covers(path) && r.Files[path].New() != c.New() {
			r.Files[path] = c
		}
	}
}

// Reading returns what a person has been shown of the run, or else of a run that it continues.
// It returns nil if there is neither.
func (r *Run) Reading() *Reading {
	if own := r.ownReading(); own != nil {
		return own
	}
	for _, a := range slices.Backward(r.Lineage) {
		if ancestor, err := open(a.Run); err == nil {
			inherited := ancestor.ownReading()
			if inherited == nil {
				continue
			} else if ancestor.IsSettled() { // its changes are no longer in the diff
				clear(inherited.Files)
			}
			inherited.Checkpoint = 0
			return inherited
		}
	}
	return nil
}

func (r *Run) ownReading() *Reading {
	data, err := os.ReadFile(filepath.Join(r.dir, shownName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return r.decodeReading(data)
}

// RecordReading records that a person is being shown Result, and lets update say what of it.
func (r *Run) RecordReading(update func(*Reading)) error {
	held, err := lock.Wait(filepath.Join(r.dir, sentName))
	if err != nil {
		return err
	}
	defer held.Close()
	reading := r.Reading()
	if reading == nil {
		reading = &Reading{Files: map[string]git.Change{}}
	}
	before := Reading{Checkpoint: reading.Checkpoint, Files: maps.Clone(reading.Files)}
	reading.At, reading.Checkpoint = time.Now(), 0
	update(reading)
	if reading.Checkpoint == 0 && maps.Equal(reading.Files, before.Files) {
		reading.Checkpoint = before.Checkpoint
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(reading); err != nil {
		return err
	}
	return fsutil.WriteAtomic(filepath.Join(r.dir, shownName), data.Bytes())
}

// LastRead returns the one of runs whose diff a person was shown last. It returns nil if
// there is none, or if that run no longer waits to be applied.
func LastRead(runs []*Run) *Run {
	var last *Run
	var at time.Time
	for _, run := range runs {
		if reading := run.ownReading(); reading != nil && reading.At.After(at) {
			last, at = run, reading.At
		}
	}
	if last == nil || last.IsSettled() || slices.ContainsFunc(last.Successors(), (*Run).InWorkingTree) {
		return nil
	}
	return last
}

// IsSettled reports whether the run has nothing left to apply.
func (r *Record) IsSettled() bool {
	switch last := r.LastJoin(""); {
	case r.Result == nil:
		return false
	case last != nil:
		return !last.Partial || last.To == r.Result.Tree || r.Result.Files == 0
	}
	return r.State != Running && (r.LastRound() != nil || r.Result.Files == 0 && len(r.Result.Tips()) == 0)
}
