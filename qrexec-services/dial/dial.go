// Package dial makes calls: to another qube, or to a child process that is
// started as qrexec would start it.
package dial

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/process"
	"qubicle/qrexec-services/qrexec"
)

// exitTimeout is how long the process may take to exit after we close the call.
const exitTimeout = 2 * time.Second

// runService is the only service that --layer and connect_timeout apply to.
const runService = "qubicle.Run"

// pipeSize holds a whole window of the multiplexer.
const pipeSize = 512 << 10

// Client is the caller's side of a call: a process whose stdin and stdout lead
// to the service.
type Client struct {
	qrexec.Pipes
	// Name, if set, is what errors call the other end.
	Name   string
	call   qrexec.Call
	target string // empty for a child process
	child  *process.Child
}

// Qube calls a service in another qube.
func Qube(target string, call qrexec.Call) (*Client, error) {
	program, err := exec.LookPath("qrexec-client-vm")
	if err != nil {
		hint := call.Service + " is served by another qube, so this works only inside a qube"
		if call.Service == runService {
			hint = "outside Qubes OS, use --layer sandbox"
		}
		return nil, failure.Hint(errors.New("qrexec-client-vm is not installed, so no other qube can be called"), "%s", hint)
	}
	return start(exec.Command(program, target, call.Name()), target, call)
}

// Child serves a call from a child process.
func Child(cmd *exec.Cmd, call qrexec.Call) (*Client, error) {
	cmd.Env = append(cmd.Environ(), call.Environ()...)
	return start(cmd, "", call)
}

func start(cmd *exec.Cmd, target string, call qrexec.Call) (*Client, error) {
	// qrexec-client-vm makes its stdin non-blocking, so it must not share ours.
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

// Greet is qrexec.Greet with a timeout, because a qrexec call can hang while it is set up. If the
// call fails, the error explains why.
func (c *Client) Greet(ctx context.Context, version int, timeout time.Duration) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stop := context.AfterFunc(limited, func() { c.Close() })
	err := qrexec.Greet(c, c.call.Service, version)
	switch {
	case !stop():
		c.Wait(0)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return failure.Hint(fmt.Errorf("%s did not answer within %s%s", c, timeout, c.stderrLine()), "%s", c.timeoutHint())
	case errors.Is(err, qrexec.ErrNoGreeting):
		return c.Explain()
	}
	if mismatch, ok := errors.AsType[qrexec.Mismatch](err); ok && mismatch.Theirs < version {
		return failure.Hint(err, "update %s; after a template's update, shut it down and restart its qubes", c.provider())
	} else if ok {
		self, _ := os.Hostname() // which is the qube's name
		return failure.Hint(err, "update Qubicle on %s, which made the call, or in its template", self)
	}
	return err
}

func (c *Client) timeoutHint() string {
	hint := "try again"
	if c.target != "" {
		hint = "look for a qrexec prompt in dom0, and check that the target starts"
	}
	if c.call.Service == runService {
		hint += "; to wait longer, raise connect_timeout in the profile"
	}
	return hint
}

// provider names the package that provides the service, and its place.
func (c *Client) provider() string {
	switch {
	case c.target == "":
		return "qubicle in " + c.String()
	case c.call.Service == runService:
		return "qubicle in the template of " + strings.TrimPrefix(c.target, "@dispvm:") + " (by default agent-template)"
	case c.call.Service == "qubicle.Gateway":
		return "qubicle-gateway in the gateway's template (by default agent-trusted-template)"
	case c.call.Service == "qubicle.Sign":
		return "qubicle-vault in the vault's template (by default agent-trusted-template)"
	}
	return "qubicle-dom0 in dom0"
}

// Wait closes the call, and kills the process if it has not exited after timeout.
func (c *Client) Wait(timeout time.Duration) *os.ProcessState {
	c.Close()
	return c.child.Wait(timeout)
}

// Explain closes the call and returns the reason why it ended.
func (c *Client) Explain() error {
	state := c.Wait(exitTimeout)
	stderr := c.stderrLine()
	switch status := state.ExitCode(); {
	case c.target != "" && status == failure.Refused:
		action := "allow"
		if c.target == "@default" { // such a rule must choose the qube
			action += " target=QUBE"
		}
		return failure.WithStatus(failure.Refused, failure.Hint(fmt.Errorf("qrexec refused %s%s", c, stderr),
			"check that the target exists and can start, and that policy in dom0 has a line like\n  %s +%s THIS-QUBE %s %s",
			c.call.Service, c.call.Argument, c.target, action))
	case c.target != "" && status == failure.NotFound:
		return failure.Hint(fmt.Errorf("the target has no such service: %s%s", c, stderr), "install %s", c.provider())
	}
	return fmt.Errorf("%s ended (%s)%s", c, state, stderr)
}

// Pid returns the ID of the process.
func (c *Client) Pid() int { return c.child.Pid() }

// Stderr returns the end of the process's stderr, escaped.
func (c *Client) Stderr() string { return c.child.UntrustedStderr.String() }

func (c *Client) stderrLine() string {
	if c.Stderr() == "" {
		return ""
	}
	return "\nits error output: " + c.Stderr()
}

func (c *Client) String() string {
	if c.Name != "" {
		return c.Name
	} else if c.target == "" {
		return "the local " + c.call.Service + " service"
	}
	return c.call.Name() + " to " + c.target
}
