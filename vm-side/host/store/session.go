package store

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/xdg"
)

// A session has a record like a live run's, with no result, for as long as it lives. Its name
// belongs to its project, so every project can have a session of the same name.

func sessionsDir() string { return filepath.Join(xdg.State(), "sessions") }

func sessionLink(project, name string) string {
	return filepath.Join(sessionsDir(), fmt.Sprintf("%.16x-%s", sha256.Sum256([]byte(project)), name))
}

// LockSessions lets one process at a time start a session.
func LockSessions() (*os.File, error) {
	if err := os.MkdirAll(sessionsDir(), 0o700); err != nil {
		return nil, failure.Hint(fmt.Errorf("cannot store the session: %w", err), "make room there, or set XDG_STATE_HOME to a folder that you can write")
	}
	return lock.Wait(sessionsDir())
}

// FindSession returns the session of this name in the nearest project at or above dir, or nil.
// Every command in a session calls it, so it does not read the record. The session may have ended.
func FindSession(dir, name string) *Run {
	for project := range fsutil.SelfAndParents(dir) {
		if id, err := os.Readlink(sessionLink(project, name)); err == nil && lock.Held(filepath.Join(root(), id)) {
			return &Run{dir: filepath.Join(root(), id)}
		}
	}
	return nil
}

// claimSession is claimName for a session, whose starter has the lock.
func (r *Run) claimSession() error {
	link := sessionLink(string(r.Project), r.Name)
	_ = os.Remove(link) // if it stays, Symlink says so
	if err := os.MkdirAll(namesDir(), 0o700); err != nil {
		return err
	}
	return os.Symlink(r.ID, link)
}

// SessionError is for a command that works only with a run.
func (r *Run) SessionError() error {
	return failure.Hint(fmt.Errorf("%s is a session, whose changes go to the project itself", r.Label()),
		"git diff shows its changes; qubicle exec --session, shell, forward and stop take its name")
}
