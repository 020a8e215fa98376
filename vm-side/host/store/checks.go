package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
)

const (
	checkPrefix  = "check"
	checksName   = checkPrefix + "s.json"
	checkingName = checkPrefix + "ing"
	// maxChecks are kept, each for another state of the run.
	maxChecks = 8
)

// Verdict is the outcome of a check. It is public, as qubicle list --json prints it.
type Verdict struct {
	// Status is an exit status, as that of qubicle run. Problem is set if the command did not run to its end.
	Status  int        `json:"status"`
	Passed  bool       `json:"passed"`
	Problem string     `json:"problem,omitempty"`
	Command exact.List `json:"command"`
	Time    time.Time  `json:"time"`
	// ChangedTests has some of the tests and build files that the agent has changed.
	ChangedTests exact.List `json:"changed_tests,omitempty"`
}

// Check is a Verdict with the files and the commit that it is about.
type Check struct {
	Verdict
	Tree string `json:"tree"`
	Head string `json:"head,omitempty"`
}

func (c Check) outputName() string { return checkPrefix + "-" + c.Tree + c.Head }

// Check returns the latest check of exactly the run's Result, or nil.
func (r *Record) Check() *Check {
	i := slices.IndexFunc(r.Checks, r.isAbout)
	if i < 0 {
		return nil
	}
	return &r.Checks[i]
}

func (r *Record) isAbout(c Check) bool {
	return r.Result != nil && c.Tree == r.Result.Tree && c.Head == r.AgentsHead()
}

// CheckOutput returns the end of what that check has printed.
func (r *Run) CheckOutput() (untrustedOutput []byte) {
	if c := r.Check(); c != nil {
		untrustedOutput, _ = os.ReadFile(filepath.Join(r.dir, c.outputName())) // the verdict stands without it
	}
	return untrustedOutput
}

func (r *Run) readChecks() {
	if r.Result != nil {
		r.Checks = nil
		r.readJSON(checksName, &r.Checks)
		r.Checking = lock.Held(filepath.Join(r.dir, checkingName))
	}
}

// MakeCheck calls check while no other check of the run is being made, and stores its verdict on Result.
func (r *Run) MakeCheck(ctx context.Context, check func() (_ Verdict, untrustedOutput []byte, _ error)) error {
	path := filepath.Join(r.dir, checkingName)
	held, err := lockFile(ctx, path)
	if err != nil {
		return err
	}
	defer func() { _, _ = held.Close(), touchInPlace(path) }() // which tells those who watch the run
	_ = touchInPlace(path)
	c := Check{Tree: r.Result.Tree, Head: r.AgentsHead()}
	var untrustedOutput []byte
	c.Verdict, untrustedOutput, err = check()
	if err != nil {
		return err
	}
	r.readChecks()
	r.Checks, r.Checking = append(slices.DeleteFunc(r.Checks, func(old Check) bool { return old.outputName() == c.outputName() }), c), false
	if len(r.Checks) > maxChecks {
		_ = os.Remove(filepath.Join(r.dir, r.Checks[0].outputName())) // it only takes room
		r.Checks = r.Checks[1:]
	}
	if err := fsutil.WriteAtomic(filepath.Join(r.dir, c.outputName()), untrustedOutput); err != nil {
		return err
	}
	return r.write(checksName, r.Checks)
}

func touchInPlace(path string) error { return os.WriteFile(path, nil, 0o600) }

func lockFile(ctx context.Context, path string) (*os.File, error) {
	if err := touchInPlace(path); err != nil {
		return nil, err
	}
	for {
		if held, err := lock.Try(path); !errors.Is(err, lock.ErrTaken) {
			return held, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// LacksCheck reports whether Result has yet to get the check that the run was started with.
// The profile's check is only for a result that has changed something.
func (r *Run) LacksCheck() bool {
	command := r.CheckCommand
	if len(command) == 0 && r.Result != nil && r.Result.Tree != r.Snapshot().Tree {
		command = r.ProfileCheck
	}
	return len(command) > 0 && r.Result != nil && !slices.ContainsFunc(r.Checks, func(c Check) bool { return r.isAbout(c) && slices.Equal(c.Command, command) })
}

// Status returns the exit status of a run that has ended: its command's, or if that is 0, that of its check.
func (r *Run) Status() int {
	switch check := r.Check(); {
	case r.ExitCode == nil:
		return failure.Internal
	case *r.ExitCode == 0 && check != nil:
		return check.Status
	case *r.ExitCode == 0 && r.LacksCheck():
		return failure.Internal
	}
	return *r.ExitCode
}
