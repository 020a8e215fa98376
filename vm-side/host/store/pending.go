package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
)

// A run with a Pending transition has a file in this folder that names its project. It
// lets qubicle exec find an interrupted apply without reading every record.
func pendingDir() string { return filepath.Join(xdg.State(), "pending") }

func pendingFile(id string) string { return filepath.Join(pendingDir(), id) }

func (r *Run) notePending() error {
	if fsutil.Exists(pendingFile(r.ID)) {
		return nil
	}
	if err := os.MkdirAll(pendingDir(), 0o700); err != nil {
		return err
	}
	return os.WriteFile(pendingFile(r.ID), []byte(fsutil.Identity(r.ChangingFolder())+"\n"+r.ChangingFolder()), 0o600)
}

// CheckRecoverable returns an error if the project at dir is half-applied and cannot
// be rolled back, because the run's record is damaged or the project has moved.
func CheckRecoverable(dir string) error {
	entries, _ := os.ReadDir(pendingDir()) // Interrupted deals with a missing folder
	for _, entry := range entries {
		note, _ := os.ReadFile(pendingFile(entry.Name()))
		identity, project, _ := strings.Cut(string(note), "\n")
		r, err := open(entry.Name())
		if _, unreadable := errors.AsType[*Unreadable](err); unreadable && project != "" && fsutil.Overlap(dir, project) {
			return fmt.Errorf("an interrupted change by run %s cannot be rolled back. %s\n%w", entry.Name(), HalfApplied(project), err)
		}
		if err == nil && r.Pending != nil && dir != project && identity != "" && identity == fsutil.Identity(dir) {
			return failure.Hint(fmt.Errorf("a change by run %s was interrupted while this project was at %s", r.ID, untrusted.Name(project)),
				"move the project back there, and run qubicle list in it to roll the change back")
		}
	}
	return nil
}

// HalfApplied tells the user what to look for in a project that cannot be rolled back.
func HalfApplied(project string) string {
	return untrusted.Name(project) + " may hold a part of it, and files named .qubicle-*.tmp there may hold your originals."
}

// Interrupted returns the runs that have a Pending transition. Its apply is still
// under way if the project is locked.
func Interrupted() []*Run {
	var found []*Run
	entries, err := os.ReadDir(pendingDir())
	for _, entry := range entries {
		if r, err := open(entry.Name()); err == nil { // List reports a run that cannot be read
			found = append(found, r)
		}
	}
	if err != nil { // the folder is only an index
		found, _, _ = List("")
	}
	return slices.DeleteFunc(found, func(r *Run) bool { return r.Pending == nil })
}
