// Package runs stores runs under $XDG_STATE_HOME/qubicle/runs, one folder each:
//
//	run.json   the Record
//	sent/      a git store of what the guest was given
//	result-N/  a git store of what came back, which borrows from sent/
//
// A run is live while its caller holds the lock on the folder.
package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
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
	"qubicle/internal/lock"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git"
)

// IDLength is the length of a run's name.
const IDLength = 8

const (
	recordName   = "run.json"
	sentName     = "sent"
	resultPrefix = "result-"
	// droppedSuffix marks a folder that is being deleted.
	droppedSuffix = ".dropped"
	// A folder with no record that is this old is not about to get one.
	strayAge = time.Minute
)

// Run is a stored run.
type Run struct {
	Record
	dir  string
	lock *os.File
}

func root() string { return filepath.Join(xdg.State(), "runs") }

// Create stores a new, live run.
func Create(record Record) (*Run, error) {
	id := make([]byte, IDLength/2)
	rand.Read(id)
	record.Format, record.ID, record.State, record.Started = Format, hex.EncodeToString(id), Running, time.Now()
	r := &Run{Record: record, dir: filepath.Join(root(), record.ID)}
	err := os.MkdirAll(root(), 0o700)
	if err == nil {
		err = os.Mkdir(r.dir, 0o700)
	}
	if err == nil {
		r.lock, err = lock.Wait(r.dir)
	}
	if err != nil {
		return nil, failure.Hint(fmt.Errorf("cannot store the run: %w", err), "make room there, or set XDG_STATE_HOME to a folder that you can write")
	}
	return r, nil
}

// Save writes the record, wholly or not at all.
func (r *Run) Save() error {
	data, err := json.MarshalIndent(r.Record, "", "  ")
	if err != nil {
		return err
	}
	if r.Pending != nil {
		if err := r.notePending(); err != nil {
			return err
		}
	}
	if err := fsutil.WriteAtomic(filepath.Join(r.dir, recordName), append(data, '\n')); err != nil {
		return err
	}
	if r.Pending == nil {
		_ = os.Remove(pendingFile(r.ID)) // one that stays costs a look at the record
	}
	return nil
}

// Finish records how a live run ended and lets go of it.
func (r *Run) Finish(state State, exitCode int) error {
	defer r.lock.Close()
	r.State, r.ExitCode, r.Ended = state, &exitCode, time.Now()
	r.removeTemporaries() // first, in case the disk is full
	return r.Save()
}

// Scratch returns a folder name for a live run's temporary files.
func (r *Run) Scratch() string { return filepath.Join(r.dir, "scratch") }

// removeTemporaries removes all that the record does not name and nobody is reading.
func (r *Run) removeTemporaries() {
	entries, _ := os.ReadDir(r.dir)
	for _, entry := range entries {
		if name := entry.Name(); name != recordName && name != sentName && (r.Result == nil || name != r.Result.Store) {
			r.removeUnlessHeld(name)
		}
	}
}

// Drop deletes the run.
func (r *Run) Drop() error {
	if err := r.updateSuccessors(); err != nil {
		return err
	}
	_ = os.Remove(pendingFile(filepath.Base(r.dir)))
	// The run disappears in one step, so that a kill cannot leave half of it. A full
	// disk may have no room for the new name.
	if os.Rename(r.dir, r.dir+droppedSuffix) != nil {
		return fsutil.RemoveAll(r.dir)
	}
	return fsutil.RemoveAll(r.dir + droppedSuffix)
}

// Store returns the store that holds every object of the run.
func (r *Run) Store(ctx context.Context) git.Store {
	name := sentName
	if r.Result != nil {
		name = r.Result.Store
	}
	return git.OpenStore(ctx, filepath.Join(r.dir, name), r.objectFormat())
}

// Reload reads the record again, for a caller that has just taken a lock.
func (r *Run) Reload() error {
	fresh, err := open(filepath.Base(r.dir))
	if err == nil {
		r.Record = fresh.Record
	}
	return err
}

// open returns fs.ErrNotExist for a run that is gone or has no record yet, and
// an *Unreadable for any other that cannot be used.
func open(id string) (*Run, error) {
	r := &Run{dir: filepath.Join(root(), id)}
	live := lock.Held(r.dir) // before the record, which is final once the lock is gone
	path := filepath.Join(r.dir, recordName)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && (live || !r.hasResultStore()) {
		if info, statErr := os.Stat(r.dir); !live && statErr == nil && time.Since(info.ModTime()) > strayAge {
			_ = fsutil.RemoveAll(r.dir) // its caller died before it had anything to keep
		}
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
	if json.Unmarshal(data, &r.Record) != nil || !r.plausible(id) {
		r.Record = Record{}
		return r, r.unreadable(failure.Hint(fmt.Errorf("%s is damaged", path), "qubicle drop %s removes the run", id))
	}
	if r.State == Running && !live {
		r.State = Lost
		r.removeTemporaries()
	}
	return r, nil
}

func ids() ([]string, error) {
	entries, err := os.ReadDir(root())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), droppedSuffix) {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > strayAge {
				_ = fsutil.RemoveAll(filepath.Join(root(), entry.Name())) // its drop was killed
			}
		} else if entry.IsDir() {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

// List returns the runs of the project at projectRoot, or of all projects if
// that is empty, newest first. It also returns the runs that cannot be read.
func List(projectRoot string) (found []*Run, unreadable []*Unreadable, err error) {
	names, err := ids()
	for _, id := range names {
		r, openErr := open(id)
		if u, ok := errors.AsType[*Unreadable](openErr); ok {
			unreadable = append(unreadable, u)
		} else if openErr == nil && (projectRoot == "" || string(r.Project) == projectRoot) {
			found = append(found, r)
		}
	}
	slices.SortFunc(found, func(a, b *Run) int { return cmp.Or(b.Started.Compare(a.Started), cmp.Compare(a.ID, b.ID)) })
	return found, unreadable, err
}

// Find returns the run whose name starts with prefix. A run that exists but
// cannot be read comes with the error, and can still be dropped.
func Find(prefix string) (*Run, error) {
	names, err := ids()
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(id string) bool { return prefix == "" || !strings.HasPrefix(id, prefix) })
	if len(names) > 1 {
		return nil, failure.Hint(fmt.Errorf("%q could mean any of %s", prefix, strings.Join(names, ", ")), "type more of the name")
	}
	if len(names) == 1 {
		if r, err := open(names[0]); !errors.Is(err, fs.ErrNotExist) {
			return r, err
		}
	}
	return nil, failure.Hint(fmt.Errorf("there is no run %q", prefix), "qubicle list --all shows the runs")
}
