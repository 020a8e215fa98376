// Package store keeps runs under $XDG_STATE_HOME/qubicle/runs, one folder each:
//
//	run.json      the Record
//	sent/         a git store of what the guest was given
//	result-N/     a git store for each checkpoint and for the result, which borrows from sent/
//	output/       the end of what the command printed
//	shown         the Reading
//	control.sock  the socket of a live run
//
// A run is live while its holder has the lock on the folder.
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
	dir string
	// lock is set in the process that holds the live run.
	lock *os.File
	// Selected is the N of RUN@N, or 0. Result is then that checkpoint, and not the newest.
	Selected int
	// InitialKept is the file of kept state that a resumed run started with, if any.
	InitialKept string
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
	if err := r.claimName(); err != nil {
		return nil, errors.Join(err, r.Drop())
	}
	return r, nil
}

// Save writes the record, wholly or not at all. A live run has two writers: its
// holder, and an apply. Each saves its own fields and keeps the other's.
func (r *Run) Save() error {
	if err := r.CheckRelease(); err != nil {
		return err
	}
	record := r.Record
	if held, err := lock.Wait(filepath.Join(r.dir, sentName)); err == nil { // nothing can be applied before that exists
		defer held.Close()
	}
	if stored, err := r.read(); err == nil && r.lock != nil {
		r.Applied, r.Journal = stored.Applied, stored.Journal
		record = r.Record
	} else if err == nil {
		record = stored
		record.Applied, record.Journal, record.Lineage = r.Applied, r.Journal, r.Lineage
	} else if r.lock == nil {
		return fmt.Errorf("cannot update run %s: %w", r.ID, err)
	}
	record.Format = Format
	data, err := json.MarshalIndent(record, "", "  ")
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

func (r *Run) read() (Record, error) {
	data, err := os.ReadFile(filepath.Join(r.dir, recordName))
	if err != nil {
		return Record{}, err
	}
	return decode(data)
}

// Finish records how a live run ended and lets go of it.
func (r *Run) Finish(state State, exitCode int) error {
	defer func() {
		r.lock.Close()
		r.lock = nil
	}()
	r.State, r.ExitCode, r.Ended, r.Published = state, &exitCode, time.Now(), nil
	r.removeTemporaries() // first, in case the disk is full
	return r.Save()
}

// Scratch returns a folder name for a live run's temporary files.
func (r *Run) Scratch() string { return filepath.Join(r.dir, "scratch") }

// removeTemporaries removes all that the record does not name and nobody is reading.
func (r *Run) removeTemporaries() {
	entries, _ := os.ReadDir(r.dir)
	for _, entry := range entries {
		// Another command may be saving the record or the reading, under a name that starts like it.
		name := entry.Name()
		if !strings.HasPrefix(name, recordName) && !strings.HasPrefix(name, shownName) && name != sentName && name != outputName && !r.hasStore(name) {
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
	r.releaseName()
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
	if err != nil {
		return err
	}
	r.Record = fresh.Record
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
	r.Record, err = decode(data)
	if err != nil || !r.plausible(id) {
		r.Record = Record{}
		return r, r.unreadable(failure.Hint(fmt.Errorf("%s is damaged", path), "qubicle drop %s removes the run", id))
	}
	if r.Session && !live { // its holder was killed
		return r, cmp.Or(r.Drop(), fs.ErrNotExist)
	}
	if r.State == Running && !live {
		r.State, r.Published = Lost, nil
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
