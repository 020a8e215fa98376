// Package dial makes calls: to another qube, or to a child process that is
// started as qrexec would start it.
package dial

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/qrexec-services/qrexec"
)

// exitTimeout is how long a far side gets to end after we hang up.
const exitTimeout = 2 * time.Second

// pipeSize holds a whole window of the multiplexer.
const pipeSize = 512 << 10

// Client is the caller's side of a call: a process whose stdin and stdout lead
// to the service.
type Client struct {
	qrexec.Pipes
	call   qrexec.Call
	target string // empty for a child process
	child  *process.Child
}

// Qube calls a service in another qube.
func Qube(target string, call qrexec.Call) (*Client, error) {
	program, err := exec.LookPath("qrexec-client-vm")
	if err != nil {
		return nil, failure.Hint(errors.New("qrexec-client-vm is not installed, so no other qube can be called"),
			"outside Qubes OS, use --layer sandbox")
	}
	return start(exec.Command(program, target, call.Name()), target, call)
}

// Child serves a call from a child process.
func Child(cmd *exec.Cmd, call qrexec.Call) (*Client, error) {
	cmd.Env = append(cmd.Environ(), call.Environ()...)
	return start(cmd, "", call)
}

func start(cmd *exec.Cmd, target string, call qrexec.Call) (*Client, error) {
	// The client makes its stdin non-blocking, so it gets pipes of its own.
	theirIn, ourOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirIn.Close()
	ourIn, theirOut, err := os.Pipe()
	if err != nil {
		ourOut.Close()
		return nil, err
	}
	defer theirOut.Close()

	for _, end := range []*os.File{theirIn, theirOut} {
		_, _, _ = syscall.Syscall(syscall.SYS_FCNTL, end.Fd(), syscall.F_SETPIPE_SZ, pipeSize) // only for speed
	}

	c := &Client{Pipes: qrexec.Pipes{In: ourIn, Out: ourOut}, call: call, target: target}
	cmd.Stdin, cmd.Stdout = theirIn, theirOut
	c.child, err = process.Start(cmd)
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Greet is qrexec.Greet with a time limit, since qrexec calls can hang
// in set-up, and with the reason when the call fails.
func (c *Client) Greet(ctx context.Context, version int, limit time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	stop := context.AfterFunc(limited, func() { c.Close() })
	err := qrexec.Greet(c, c.call.Service, version)
	switch {
	case !stop():
		c.Wait(0)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return failure.Hint(fmt.Errorf("%s did not answer within %s%s", c, limit, c.quote()),
			"try again, and on Qubes look for a prompt in dom0; connect_timeout sets this limit")
	case errors.Is(err, qrexec.ErrNoGreeting):
		return c.Explain()
	}
	return err
}

// Wait hangs up, and kills the process if it has not exited after timeout.
func (c *Client) Wait(timeout time.Duration) *os.ProcessState {
	c.Close()
	return c.child.Wait(timeout)
}

// Explain hangs up and says why the call ended.
func (c *Client) Explain() error {
	state := c.Wait(exitTimeout)
	said := c.quote()
	switch status := state.ExitCode(); {
	case c.target != "" && status == failure.Refused:
		return failure.WithStatus(failure.Refused, failure.Hint(fmt.Errorf("qrexec refused %s%s", c, said),
			"check that the target exists and can start, and that policy in dom0 has a line like\n  %s +%s THIS-QUBE %s allow",
			c.call.Service, c.call.Argument, c.target))
	case c.target != "" && status == failure.NotFound:
		return failure.Hint(fmt.Errorf("the target has no such service: %s%s", c, said),
			"install qubicle in the target's template")
	}
	return fmt.Errorf("%s ended (%s)%s", c, state, said)
}

// Stderr returns the end of the far side's stderr, escaped.
func (c *Client) Stderr() string { return c.child.UntrustedStderr.String() }

func (c *Client) quote() string {
	if c.Stderr() == "" {
		return ""
	}
	return "\nit said: " + c.Stderr()
}

func (c *Client) String() string {
	if c.target == "" {
		return "the local " + c.call.Service + " service"
	}
	return c.call.Name() + " to " + c.target
}
