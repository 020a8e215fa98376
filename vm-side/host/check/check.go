// Package check runs a command on a run's stored result, in a fresh guest that has no keys.
package check

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

const (
	// maxOutput is how much of the end of a check's output is stored.
	maxOutput = 64 << 10
	// maxChangedTests is how many paths a verdict names.
	maxChangedTests = 20
)

// Request describes a check.
type Request struct {
	// Command, if empty, is that of the run's --check, or else its profile's.
	Command, Env []string
	NoSandbox    bool
}

// Run checks the Result of run, which must be held, and stores the verdict. A check that cannot
// start has a verdict too. The error is for one that was interrupted, or has no command.
func (r Request) Run(ctx context.Context, run *store.Run) (*store.Check, error) {
	if err := run.CheckResult(); err != nil {
		return nil, err
	}
	choice, err := r.choose(ctx, run)
	if err != nil {
		return nil, err
	}
	changes, err := run.Store(ctx).Changes(run.Snapshot().Tree, run.Result.Tree)
	if err != nil {
		return nil, err
	}
	return run.MakeCheck(ctx, len(r.Command) == 0, func() (store.Verdict, []byte, error) {
		var c console
		ended := c.runInTurn(ctx, choice, run.Group.Name != "")
		changed := review.Tests(changes, choice.Argv, choice.Project.Subfolder)
		v := store.Verdict{Status: failure.Status(ended, failure.Internal), Command: choice.Argv, Time: time.Now(), ChangedTests: changed[:min(len(changed), maxChangedTests)]}
		v.Passed = v.Status == 0
		if ended != nil {
			v.Problem = ended.Error()
		}
		return v, c.untrustedOutput, context.Cause(ctx)
	})
}

func (r Request) choose(ctx context.Context, run *store.Run) (plan.Choice, error) {
	proj, err := project.At(ctx, string(run.Project))
	if err != nil {
		return plan.Choice{}, err
	}
	choice, err := plan.Choose(proj, plan.Options{From: fmt.Sprint(run.ID, "@", run.Result.Number), Argv: r.Command, Env: r.Env, NoSandbox: r.NoSandbox, IsCheck: true})
	if len(choice.Argv) == 0 {
		choice.Argv = run.CheckCommand
	}
	if len(choice.Argv) == 0 {
		choice.Argv = choice.Settings.Check
	} else if run.Subfolder != "" { // where the user has typed it
		choice.Project.Subfolder = string(run.Subfolder)
	}
	if err == nil && len(choice.Argv) == 0 {
		err = failure.Hint(fmt.Errorf("run %s has no check", run.Label()), `name one, as in qubicle check %s -- make test, or put check = ["make", "test"] into the profile`, run.Label())
	}
	return choice, err
}

// console implements call.Console. It keeps the end of the command's output, with our messages.
type console struct {
	reading         sync.WaitGroup
	mu              sync.Mutex
	untrustedOutput []byte
	// isRefused is set if Qubes has given the check no disposable.
	isRefused bool
}

// runInTurn is run for a check whose group may have filled the memory of Qubes OS. It tries again
// whenever no other check has a guest, because Qubes frees memory a moment after a disposable has ended.
func (c *console) runInTurn(ctx context.Context, choice plan.Choice, isOfGroup bool) error {
	const maxTries = 10
	checks := lock.SlotPath("checks", 0)
	_ = fsutil.Touch(checks) // without it, a check does not wait for others
	for try := 1; ; try++ {
		held, _ := lock.Share(checks)
		ended := c.run(ctx, choice)
		held.Close()
		if !c.isRefused || !isOfGroup || try == maxTries || ctx.Err() != nil {
			return ended
		}
		for isBusy := true; isBusy && ctx.Err() == nil; {
			time.Sleep(time.Second + rand.N(time.Second/2))
			alone, err := lock.Try(checks)
			isBusy = errors.Is(err, lock.ErrTaken)
			alone.Close()
		}
	}
}

// run returns an error that carries the exit status.
func (c *console) run(ctx context.Context, choice plan.Choice) error {
	p, err := plan.Describe(choice, c.Say)
	if err != nil {
		return failure.WithStatus(failure.Internal, err)
	}
	stored, err := store.Create(p.Record)
	if err != nil {
		return err
	}
	stored.Transient = true
	signals := make(chan os.Signal, 1)
	defer context.AfterFunc(ctx, func() { signals <- syscall.SIGTERM })()
	guest, err := runner.Provision(ctx, p, stored, runner.Frontend{Console: c, Signals: signals})
	c.isRefused = err != nil && failure.Status(err, 0) == failure.Refused
	if err != nil && p.Placement.Layer == backend.Qubes {
		err = failure.Hint(err, "a check needs the disposable template %s, which check_dispvm names", p.Settings.CheckDispVM)
	}
	if err != nil {
		return failure.WithStatus(failure.Internal, errors.Join(err, stored.Drop()))
	}
	defer guest.Close()
	_, ended := guest.Wait(func() bool { return false })
	return ended
}

func (c *console) Write(untrustedData []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.untrustedOutput = append(c.untrustedOutput, untrustedData...)
	c.untrustedOutput = c.untrustedOutput[max(0, len(c.untrustedOutput)-maxOutput):]
	return len(untrustedData), nil
}

func (c *console) Say(format string, args ...any) {
	failure.Print(c, "qubicle", fmt.Sprintf(format, args...))
}

func (c *console) Attach(peer terminal.Peer) error {
	c.mu.Lock()
	c.untrustedOutput = nil // what was said at the start has not mattered
	c.mu.Unlock()
	for _, output := range []io.ReadCloser{peer.Stdout, peer.Stderr} {
		c.reading.Go(func() {
			defer output.Close()
			_, _ = io.Copy(c, output) // the runner tells a cut link from the end
		})
	}
	peer.Stdin.Close()
	return nil
}

func (c *console) Drain() error {
	c.reading.Wait()
	return nil
}

func (*console) Progress(string) {}
func (*console) Close()          {}
