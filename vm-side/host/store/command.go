package store

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
)

// What a command under qubicle exec has changed in a project is stored as a run with no result, whose
// ledger lets undo take it back. Its ID starts with this letter, which no other does, and List leaves it out.
const commandPrefix = "x"

// A command can be undone for KeepCommands. Once those of all projects take more than
// maxCommandBytes, the oldest go sooner, but none that is younger than sweepCommands.
const (
	KeepCommands    = 7 * 24 * time.Hour
	maxCommandBytes = 2 << 30
	sweepCommands   = time.Hour
)

// Advance is what a command did to the user's repository.
type Advance struct {
	// Head has the branch, or else the commit, that was checked out before and after.
	Head  [2]exact.String       `json:"head"`
	Moves []Move                `json:"moves,omitempty"`
	Index []runproto.FileChange `json:"index,omitempty"`
}

// MovesHistory reports whether it does more than stage files.
func (a *Advance) MovesHistory() bool {
	return a != nil && (len(a.Moves) > 0 || a.Head[0] != a.Head[1])
}

// Reversed returns the Advance that takes a back. It is nil for nil.
func (a *Advance) Reversed() *Advance {
	if a == nil {
		return nil
	}
	back := &Advance{Head: [2]exact.String{a.Head[1], a.Head[0]}}
	for _, m := range a.Moves {
		back.Moves = append(back.Moves, Move{m.Name, m.New, m.Old})
	}
	for _, c := range a.Index {
		back.Index = append(back.Index, runproto.FileChange{Path: c.Path, OldMode: c.NewMode, OldID: c.NewID, NewMode: c.OldMode, NewID: c.OldID})
	}
	return back
}

// IsCommand reports whether the record is that of a command.
func (r *Record) IsCommand() bool { return isCommand(r.ID) }

func isCommand(id string) bool { return strings.HasPrefix(id, commandPrefix) }

// CreateCommand stores a command that has changed nothing yet.
func CreateCommand(record Record) (*Run, error) {
	forgetOldCommands()
	r, err := createWith(record, commandPrefix)
	if err != nil {
		return nil, err
	}
	defer r.lock.Close()
	r.State = Finished
	if err := errors.Join(os.MkdirAll(filepath.Join(r.dir, sentName, "objects"), 0o700), r.Save()); err != nil {
		return nil, errors.Join(err, r.Drop())
	}
	return r.Run, nil
}

// Commands returns those of the project at root, or of all if that is empty, newest first.
func Commands(root string) []*Run {
	found, _, _ := list(root, true) // one that cannot be read cannot be undone
	return found
}

func forgetOldCommands() {
	mark := filepath.Join(xdg.State(), "commands-swept")
	if info, err := os.Stat(mark); err == nil && time.Since(info.ModTime()).Abs() < sweepCommands || os.WriteFile(mark, nil, 0o600) != nil {
		return
	}
	var total int64
	for _, r := range Commands("") {
		_ = filepath.WalkDir(r.dir, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil {
				if info, err := entry.Info(); err == nil {
					total += info.Size()
				}
			}
			return nil
		})
		_, _, last := r.LastStep("")
		if age := time.Since(cmp.Or(last, r.Started)); r.Pending == nil && (age > KeepCommands || total > maxCommandBytes && age > sweepCommands) {
			_ = r.Drop() // the next sweep tries again
		}
	}
}
