// Package store keeps runs under $XDG_STATE_HOME/qubicle/runs, one folder each:
//
//	run.json      the Record
//	applied.json  the Ledger
//	applied/      a git store of all that the Ledger names
//	sent/         a git store of what the guest was given
//	result-N/     a git store for each checkpoint and for the result, which borrows from sent/
//	output/       the end of what the command printed
//	shown         the Reading
//	continued     an empty file, once another run has continued this one
//	trouble       why the work of a live run is not being stored
//	status        the Status of a live run
//	check*        the verdicts, the end of each one's output, and a lock while one is being made
//	comments      the review comments that have not been sent
//	inbox         the messages that wait for the agent
//	unapplied     why --apply has failed
//	memory        the agent's notes as they were sent
//	control.sock  the socket of a live run
//
// A run is live while its holder has the lock on the folder. Reading a run changes nothing, and
// only Sweep removes what a killed process has left.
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
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/xdg"
)

// IDLength is the length of a run's name.
const IDLength = 8

const (
	recordName    = "run.json"
	ledgerName    = "applied.json"
	appliedName   = "applied"
	continuedName = "continued"
	sentName      = "sent"
	resultPrefix  = "result-"
	// droppedSuffix marks a folder that is being deleted.
	droppedSuffix = ".dropped"
)

// Run is a stored run.
type Run struct {
	Record
	dir string
	// Selected is the N of RUN@N, or 0. Result is then that checkpoint, and not the newest.
	Selected int
	// Folder is the checkout that the run is compared with, and applied to. It starts as Project.
	Folder string
	// relatives is nil until family has looked for them.
	relatives []*Run
}

func root() string { return filepath.Join(xdg.State(), "runs") }

func (r *Run) write(name string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return fsutil.WriteAtomic(filepath.Join(r.dir, name), append(data, '\n'))
}

// Drop deletes the run.
func (r *Run) Drop() error {
	if err := r.handOver(); err != nil {
		return err
	}
	_ = os.Remove(pendingFile(filepath.Base(r.dir)))
	r.releaseName()
	// The run disappears in one step, so that a kill cannot leave half of it. A full
	// disk may have no room for the new name.
	if os.Rename(r.dir, r.dir+droppedSuffix) != nil {
		return fsutil.RemoveAll(r.dir)
	}
	return fsutil.RemoveAll(r.dir + droppedSuffix)
}

// IsStranded reports whether the run's checkout has been removed from a repository.
func (r *Record) IsStranded() bool { return r.Repository != "" && !fsutil.Exists(string(r.Project)) }

// Reload reads the record again, for a caller that has just taken a lock.
func (r *Run) Reload() error {
	fresh, err := open(filepath.Base(r.dir))
	if err != nil {
		return err
	}
	r.Record, r.relatives, r.Folder = fresh.Record, nil, cmp.Or(r.Folder, fresh.Folder)
	return r.Select(r.Selected)
}

// open returns fs.ErrNotExist for a run that is gone or has no record yet, and
// an *Unreadable for any other that cannot be used.
func open(id string) (*Run, error) {
	r := &Run{dir: filepath.Join(root(), id)}
	live := lock.Held(r.dir) // before the record, which is final once the lock is gone
	path := filepath.Join(r.dir, recordName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && (live || !r.hasResultStore()) {
		return r, err
	}
	if errors.Is(err, fs.ErrPermission) {
		return r, r.unreadable(failure.Hint(err, "make it readable; qubicle does not share a state folder with root"))
	}
	var version struct{ Format int }
	if json.Unmarshal(data, &version) == nil && version.Format > Format {
		return r, r.unreadable(failure.Hint(
			fmt.Errorf("run %s is stored in format %d, and this qubicle reads up to format %d", id, version.Format, Format), "update qubicle"))
	}
	r.Record, err = decode(data)
	if err == nil && r.plausible(id) {
		path, err = filepath.Join(r.dir, ledgerName), r.readLedger()
	}
	if err != nil || !r.plausible(id) {
		r.Record = Record{}
		return r, r.unreadable(failure.Hint(fmt.Errorf("%s is damaged", path), "qubicle drop %s removes the run", id))
	}
	if r.Session && !live { // its holder was killed
		return r, fs.ErrNotExist
	}
	if r.State == Running && !r.Session && !r.IsCommand() {
		r.readStatus()
	}
	r.readChecks()
	if r.State == Running && !live {
		r.State, r.Published, r.Activity = Lost, nil, ""
	} else if r.State == Running {
		r.Trouble = r.readTrouble()
	}
	r.Folder = string(r.Project)
	return r, nil
}

func ids() ([]string, error) {
	entries, err := os.ReadDir(root())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if entry.IsDir() && !strings.HasSuffix(entry.Name(), droppedSuffix) {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// List returns the runs of the project at projectRoot, or of all projects if
// that is empty, newest first. It also returns the runs that cannot be read.
func List(projectRoot string) (found []*Run, unreadable []*Unreadable, err error) {
	return list(projectRoot, false)
}

func list(projectRoot string, commands bool) (found []*Run, unreadable []*Unreadable, err error) {
	names, err := ids()
	for _, id := range slices.DeleteFunc(names, func(id string) bool { return isCommand(id) != commands }) {
		r, openErr := open(id)
		if u, ok := errors.AsType[*Unreadable](openErr); ok {
			unreadable = append(unreadable, u)
		} else if openErr == nil && (projectRoot == "" || string(r.Project) == projectRoot) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, newestFirst)
	return found, unreadable, err
}

func newestFirst(a, b *Run) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(a.ID, b.ID)) }
