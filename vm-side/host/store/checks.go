package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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
	checkPrefix   = "check"
	checksName    = checkPrefix + "s.json"
	checkingName  = checkPrefix + "ing"
	unappliedName = "unapplied"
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
	// IsOwn is set if the command is that of the run's --check or of its profile.
	IsOwn bool `json:"own,omitempty"`
}

func (c Check) outputName() string { return fmt.Sprint(checkPrefix, "-", c.Tree, c.Head, "-", c.IsOwn) }

// Check returns the latest check of exactly the run's Result, or nil. A pass of another command does not hide that its own check has failed.
func (r *Record) Check() *Check {
	latest := r.latestCheck(false)
	if own := r.latestCheck(true); own != nil && !own.Passed && latest.Passed {
		return own
	}
	return latest
}

func (r *Record) latestCheck(onlyOwn bool) *Check {
	for i, c := range slices.Backward(r.Checks) {
		if r.Result != nil && c.Tree == r.Result.Tree && c.Head == r.AgentsHead() && (c.IsOwn || !onlyOwn) {
			return &r.Checks[i]
		}
	}
	return nil
}

// CheckOutput returns the end of what a check has printed.
func (r *Run) CheckOutput(c *Check) (untrustedOutput []byte) {
	untrustedOutput, _ = os.ReadFile(filepath.Join(r.dir, c.outputName())) // the verdict stands without it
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
func (r *Run) MakeCheck(ctx context.Context, isOwn bool, check func() (_ Verdict, untrustedOutput []byte, _ error)) (*Check, error) {
	path := filepath.Join(r.dir, checkingName)
	held, err := lockFile(ctx, path)
	if err != nil {
		return nil, err
	}
	defer func() { _, _ = held.Close(), touchInPlace(path) }() // which tells those who watch the run
	_ = touchInPlace(path)
	c := Check{Tree: r.Result.Tree, Head: r.AgentsHead(), IsOwn: isOwn}
	var untrustedOutput []byte
	c.Verdict, untrustedOutput, err = check()
	if err != nil {
		return nil, err
	}
	r.readChecks()
	r.Checks, r.Checking = append(slices.DeleteFunc(r.Checks, func(old Check) bool { return old.outputName() == c.outputName() }), c), false
	if len(r.Checks) > maxChecks {
		_ = os.Remove(filepath.Join(r.dir, r.Checks[0].outputName())) // it only takes room
		r.Checks = r.Checks[1:]
	}
	if err := fsutil.WriteAtomic(filepath.Join(r.dir, c.outputName()), untrustedOutput); err != nil {
		return nil, err
	}
	return &c, r.write(checksName, r.Checks)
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
	return len(command) > 0 && r.Result != nil && r.latestCheck(true) == nil
}

// Unapplied says why --apply has failed.
type Unapplied struct {
	Status  int    `json:"status"`
	Problem string `json:"problem"`
}

// SetUnapplied is for those who wait for the run.
func (r *Run) SetUnapplied(err error) error {
	return r.write(unappliedName, Unapplied{failure.Status(err, failure.Internal), err.Error()})
}

// Unapplied returns the zero value unless --apply has failed, and nothing was applied since.
func (r *Run) Unapplied() (u Unapplied) {
	if !r.IsSettled() {
		r.readJSON(unappliedName, &u)
	}
	return u
}

// Status returns the exit status of a run that has ended: the first that is not 0 of its command, its check and its --apply.
func (r *Run) Status() int {
	switch check := r.Check(); {
	case r.ExitCode == nil:
		return failure.Internal
	case *r.ExitCode == 0 && r.LacksCheck():
		return failure.Internal
	case *r.ExitCode == 0 && check != nil && !check.Passed:
		return check.Status
	}
	return cmp.Or(*r.ExitCode, r.Unapplied().Status)
}
