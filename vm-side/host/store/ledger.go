package store

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/vm-side/change"
)

// Ledger is applied.json, which says what the user has taken of the run. Its holder never writes that.
// It also has what was taken of relatives that have been dropped.
type Ledger struct {
	// Joins and Rounds are oldest first.
	Joins  []Join  `json:"joins,omitempty"`
	Rounds []Round `json:"rounds,omitempty"`
	change.Journal
	// Changing is the checkout that the Journal is about.
	Changing exact.String `json:"changing,omitempty"`
	// Advancing belongs to the Journal's pending change, and is rolled back with it.
	Advancing *Advance `json:"advancing,omitempty"`
}

// Round is one apply --branch.
type Round struct {
	Run    string       `json:"run"`
	Number int          `json:"number,omitempty"`
	At     time.Time    `json:"at"`
	Branch exact.String `json:"branch"`
	// AgentsHead is the agent's last commit. A branch that ends elsewhere ends in a commit of ours.
	AgentsHead string `json:"agents_head,omitempty"`
	Moves      []Move `json:"moves"`
	// Excludes is set if the user has left paths out.
	Excludes bool `json:"excludes,omitempty"`
}

// Move changes a ref of the user's repository. Old is empty for a new one.
type Move struct {
	Name exact.String `json:"name"`
	Old  string       `json:"old,omitempty"`
	New  string       `json:"new"`
}

// LastJoin returns the newest apply of the run's files that has not been undone, or nil. If folder is
// not empty, only those to that checkout count.
func (r *Record) LastJoin(folder string) *Join {
	for i, j := range slices.Backward(r.Joins) {
		if j.run() == r.ID && !j.Undone && (folder == "" || string(j.Folder) == folder) {
			return &r.Joins[i]
		}
	}
	return nil
}

// LastRound returns the run's newest apply --branch, or nil.
func (r *Record) LastRound() *Round {
	for i, round := range slices.Backward(r.Rounds) {
		if round.Run == r.ID {
			return &r.Rounds[i]
		}
	}
	return nil
}

// LastStep returns the one of those two that an undo in the checkout here takes back, if any, and its time.
// Of the applies of files, those to that checkout come first, and those to one that is gone never count.
func (r *Record) LastStep(here string) (*Join, *Round, time.Time) {
	join := r.LastJoin(here)
	for i := len(r.Joins) - 1; i >= 0 && (join == nil || !fsutil.Exists(string(join.Folder))); i-- {
		if folder := string(r.Joins[i].Folder); folder == string(r.Project) || fsutil.Exists(folder) {
			join = r.LastJoin(folder)
		}
	}
	switch round := r.LastRound(); {
	case round != nil && (join == nil || round.At.After(join.At)):
		return nil, round, round.At
	case join != nil:
		return join, nil, join.At
	}
	return nil, nil, time.Time{}
}

// InWorkingTree reports whether apply has put the run's files into a checkout.
func (r *Record) InWorkingTree() bool { return r.LastJoin("") != nil }

// IsWhollyApplied reports whether the run's Folder has had its last word.
func (r *Run) IsWhollyApplied() bool {
	last := r.LastJoin(r.Folder)
	return last != nil && !last.Partial
}

// ChangingFolder returns the checkout of the Pending transition.
func (r *Record) ChangingFolder() string { return string(cmp.Or(r.Changing, r.Project)) }

// LockLedger keeps other commands from writing the ledger, and reads it again.
func (r *Run) LockLedger() (*os.File, error) {
	dir := filepath.Join(r.dir, appliedName)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("cannot update run %s: %w", r.ID, err)
	}
	held, err := lock.Wait(dir)
	if err != nil {
		return nil, err
	}
	r.relatives = nil
	if err := r.readLedger(); err != nil {
		return nil, errors.Join(err, held.Close())
	}
	return held, nil
}

// SaveLedger writes the Ledger, wholly or not at all.
func (r *Run) SaveLedger() error {
	if err := r.CheckRelease(); err != nil {
		return err
	}
	if r.Pending != nil {
		if err := r.notePending(); err != nil {
			return err
		}
	}
	if err := r.write(ledgerName, r.Ledger); err != nil {
		return fmt.Errorf("cannot update run %s: %w", r.ID, err)
	}
	if r.Pending == nil {
		_ = os.Remove(pendingFile(r.ID)) // one that stays costs a look at the record
	}
	r.upgrade()
	return nil
}

func (r *Run) readLedger() error {
	data, err := os.ReadFile(filepath.Join(r.dir, ledgerName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	r.Ledger = Ledger{}
	if err := json.Unmarshal(data, &r.Ledger); err != nil {
		return err
	}
	if slices.ContainsFunc(r.Joins, func(j Join) bool { return len(j.Of) == 0 }) {
		return errors.New("a join is of no run")
	}
	return nil
}
