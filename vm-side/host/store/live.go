package store

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/lock"
)

// Live is a run in the process that has made it, which alone writes its record and its results.
type Live struct {
	*Run
	lock *os.File
	// InitialKept is the file of kept state that a resumed run started with, if any.
	InitialKept string
	// Transient keeps a run from being saved, and so from being found.
	Transient bool
}

// Create stores a new, live run.
func Create(record Record) (*Live, error) { return createWith(record, "") }

func createWith(record Record, prefix string) (*Live, error) {
	id := make([]byte, IDLength/2)
	rand.Read(id)
	record.Format, record.ID, record.State, record.Started = Format, prefix+hex.EncodeToString(id)[len(prefix):], Running, time.Now()
	r := &Live{Run: &Run{Record: record, dir: filepath.Join(root(), record.ID), Folder: string(record.Project)}}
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
	r.SetTrouble("")
	return r, nil
}

// Save writes the record, wholly or not at all.
func (r *Live) Save() error {
	if r.Transient {
		return nil
	}
	return r.write(recordName, r.Record)
}

// Finish records how the run ended and lets go of it.
func (r *Live) Finish(state State, exitCode int) error {
	defer r.lock.Close()
	r.State, r.ExitCode, r.Ended, r.Published = state, &exitCode, time.Now(), nil
	r.removeTemporaries() // first, in case the disk is full
	if err := r.Save(); err != nil {
		return err
	}
	return r.readLedger() // a part of the run may have been applied meanwhile
}

// Scratch returns a folder name for the run's temporary files.
func (r *Live) Scratch() string { return filepath.Join(r.dir, "scratch") }

// IsBusy reports whether the process that has made the run is still there. It stays to check the result.
func (r *Run) IsBusy() bool { return lock.Held(r.outputDir()) }
