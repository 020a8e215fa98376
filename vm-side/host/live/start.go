package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/process"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/sandbox"
)

// HolderCommand is the argument that makes this program the holder of a run.
const HolderCommand = "_hold"

// ExitTimeout is how long a holder that has said its last may take to exit.
const ExitTimeout = 2 * time.Second

// Spec describes the run that a holder is to make.
type Spec struct {
	plan.Options
	// Dir is the folder that it starts in, or "" for ours.
	Dir   string `json:"-"`
	Apply bool
	// Detach lets the first client go as soon as the command has started.
	Detach  bool
	Publish []ports.Forward
	// HasTerminal is set if the first client can show a question to a person.
	HasTerminal bool
	// Input, if set, is the stdin of a detached command.
	Input string
}

// Holder is a holder that this process has started, and the connection of its first client.
type Holder struct {
	net.Conn
	child *process.Child
}

// Start starts the holder of a run. A detached command reads stdin, which may be nil.
func Start(spec Spec, stdin io.Reader) (*Holder, error) {
	h, err := StartHolder(HolderCommand, spec.Dir, spec, stdin)
	if err != nil {
		return nil, fmt.Errorf("cannot start the run's process: %w", err)
	}
	return h, nil
}

// StartHolder starts this program with an argument, and sends it the spec that FirstClient reads.
func StartHolder(command, dir string, spec any, stdin io.Reader) (*Holder, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// The holder must not keep open what the user's shell left open, such as a lock or a pipe.
	if err := unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "holder"), os.NewFile(uintptr(pair[1]), "client")
	defer ours.Close()
	cmd := exec.Command(self, command)
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), "PATH="+sandbox.UserPath), []*os.File{theirs}
	cmd.Dir, cmd.Stdin = dir, stdin
	holder, err := process.Start(cmd)
	theirs.Close()
	if err != nil {
		return nil, err
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, err
	}
	return &Holder{conn, holder}, frame.Write(conn, spec)
}

// Signal passes a signal on to the run.
func (h *Holder) Signal(signal syscall.Signal) {
	_ = runproto.WritePacket(h, runproto.PacketSignal, []byte{byte(signal)}) // the holder may have ended
}

// AwaitRunning follows a detached run until its command has started, and returns its ID. If ctx
// ends first, the run is stopped.
func (h *Holder) AwaitRunning(ctx context.Context, observe func(Event)) (id string, err error) {
	defer h.Close()
	defer context.AfterFunc(ctx, func() { h.Signal(syscall.SIGTERM) })()
	for event, err := range Events(h) {
		switch {
		case err != nil:
			return "", h.Died()
		case event.Kind == EventRunning:
			return string(event.Data), nil
		case event.Kind == EventDetached || event.Kind == EventUnstored:
			return "", errors.New(string(event.Data))
		case event.Kind == EventEnded:
			h.Wait(ExitTimeout)
			status := event.Status()
			return "", cmp.Or(context.Cause(ctx), status, errNeverRan)
		}
		observe(event)
	}
	return "", ErrCut
}

var errNeverRan = errors.New("the run ended before its command had started")

// Wait waits for a holder that has ended its run, and describes how it exited.
func (h *Holder) Wait(timeout time.Duration) string {
	return fmt.Sprintf("(%s) %s", h.child.Wait(timeout), &h.child.UntrustedStderr)
}

// Died is the error for a holder that has gone without a word.
func (h *Holder) Died() error {
	return failure.Hint(errors.New("the process that held the run has died "+h.Wait(ExitTimeout)),
		"qubicle list shows its last checkpoint, and qubicle resume continues from there")
}
