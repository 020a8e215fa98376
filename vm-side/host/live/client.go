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

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/process"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
)

// Start starts a holder for spec, and stays attached until the run ends or is detached.
// The returned error carries the exit status.
func Start(spec Spec) error {
	signals, console := terminal.CatchSignals(), terminal.Open()
	if spec.Detach {
		spec.Terminal = terminal.ForDetached()
	} else {
		console.Describe()
		spec.Terminal = console.Mode
	}
	var stdin io.Reader
	if spec.Detach && terminal.HasInput() {
		stdin = os.Stdin
	}
	err := follow(spec, stdin, console, signals)
	switch message, isDetached := errors.AsType[detached](err); {
	case isDetached && spec.Detach:
		fmt.Println(message) // which is the run's ID
		terminal.Say("started run %s; qubicle attach %[1]s, output %[1]s and stop %[1]s reach it", cmp.Or(spec.Name, string(message)))
		return nil
	case isDetached:
		return failure.WithStatus(0, message)
	}
	return err
}

// follow starts a holder, and is its first client. The error is of the type detached if the run goes on.
func follow(spec Spec, stdin io.Reader, console *terminal.Console, signals chan os.Signal) error {
	spec.HasTerminal = ask.HasTerminal()
	conn, holder, err := startHolder(HolderCommand, spec, stdin)
	if err != nil {
		return fmt.Errorf("cannot start the run's process: %w", err)
	}
	s := newStreams(conn, console, signals)
	s.role = foreground
	err = s.relay()
	switch {
	case errors.Is(err, errCut):
		state := holder.Wait(finishTimeout)
		return failure.Hint(fmt.Errorf("the process that held the run has died (%s) %s", state, &holder.UntrustedStderr),
			"qubicle list shows its last checkpoint, and qubicle resume continues from there")
	case s.exited.Load():
		holder.Wait(finishTimeout)
	}
	return err
}

func startHolder(command string, spec any, stdin io.Reader) (net.Conn, *process.Child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	// The holder must not keep open what the user's shell left open, such as a lock or a pipe.
	if err := unix.CloseRange(3, ^uint(0), unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "holder"), os.NewFile(uintptr(pair[1]), "client")
	defer ours.Close()
	cmd := exec.Command(self, command)
	cmd.Env, cmd.ExtraFiles = append(os.Environ(), "PATH="+sandbox.UserPath), []*os.File{theirs}
	cmd.Stdin = stdin
	holder, err := process.Start(cmd)
	theirs.Close()
	if err != nil {
		return nil, nil, err
	}
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, err
	}
	return conn, holder, frame.Write(conn, spec)
}

// Client talks to the holder of a live run.
type Client struct{ Run *store.Run }

// ErrNotLive means that a run has ended.
var ErrNotLive = errors.New("is not running")

// call sends a request, and returns the connection for what follows the response.
func (c Client) call(r request) (*net.UnixConn, response, error) {
	var answer response
	if err := c.Run.CheckRelease(); err != nil {
		return nil, answer, err
	}
	conn, err := store.AtSocket(c.Run, net.Dial)
	if err == nil {
		err = frame.Write(conn, r)
	}
	if err == nil {
		err = frame.Read(conn, runproto.MaxRequest, &answer)
	}
	switch {
	case err == nil && answer.Problem == "":
		return conn.(*net.UnixConn), answer, nil
	case conn != nil:
		conn.Close()
	}
	switch {
	case err == nil && answer.Problem != runner.ErrEnded.Error():
		return nil, answer, errors.New(answer.Problem)
	case c.Run.State == store.Running && !c.Run.HasHolder():
		return nil, answer, failure.Hint(fmt.Errorf("run %s cannot be reached", c.Run.Label()),
			"qubicle pipe started it; Ctrl-C in its own terminal stops it")
	}
	return nil, answer, failure.Hint(fmt.Errorf("run %s %w", c.Run.Label(), ErrNotLive), "qubicle resume %s continues it in a new guest", c.Run.Label())
}

func (c Client) ask(r request) (response, error) {
	conn, answer, err := c.call(r)
	if err == nil {
		conn.Close()
	}
	return answer, err
}

// Snapshot stores a live run's workspace as its newest checkpoint, or says why it cannot.
// It reports false if the run has ended, or the user has named a checkpoint.
func (c Client) Snapshot(say report.Say) (live bool) {
	run := c.Run
	if run.State != store.Running || run.Selected != 0 || !run.HasHolder() {
		return false
	}
	_, err := c.ask(request{Kind: requestSnapshot})
	if errors.Is(err, ErrNotLive) {
		run.AwaitResult()
		return false
	}
	if err != nil {
		say("there is no fresh snapshot: %v", err)
	}
	return true
}

// Sync merges the user's newer edits into the run, and returns how many files that changed there.
func (c Client) Sync() (int, error) {
	answer, err := c.ask(request{Kind: requestSync})
	return answer.Files, err
}

// Forward publishes a port until the run ends.
func (c Client) Forward(forward Forward) (store.Port, error) {
	answer, err := c.ask(request{Kind: requestForward, Forward: forward})
	return store.Port{Address: answer.Address, Guest: forward.Guest}, err
}

// Stop asks the command to end. It does not wait for that.
func (c Client) Stop() error {
	_, err := c.ask(request{Kind: requestStop})
	return err
}

// Attach connects this process's streams to the command, until the run ends or is detached.
func (c Client) Attach() error {
	signals, console := terminal.CatchSignals(), terminal.Open()
	console.Describe()
	conn, _, err := c.call(request{Kind: requestAttach, Terminal: console.Mode})
	if err != nil {
		return err
	}
	s := newStreams(conn, console, signals)
	s.role = attached
	err = s.relay()
	if message, isDetached := errors.AsType[detached](err); isDetached {
		return failure.WithStatus(0, message)
	}
	if errors.Is(err, errCut) {
		return failure.Hint(errors.New("the process that held the run has ended"), "qubicle show %s says how the run stands", c.Run.Label())
	}
	return err
}

// Exec runs a program, or a shell, in the command's sandbox, on this process's streams.
// The returned error carries its exit status.
func (c Client) Exec(argv []string) error {
	if c.Run.Session {
		return c.execInSession(argv)
	}
	console := terminal.Open()
	console.Describe()
	conn, answer, err := c.call(request{Kind: requestOperation, Operation: runproto.Operation{Kind: runproto.OperationShell, Argv: argv, Terminal: console.Mode}})
	if err != nil {
		return err
	}
	signals := terminal.CatchSignals() // while the guest starts the program
	replied := make(chan error, 1)
	go func() {
		_, err := runner.Watched{Conn: conn, Timeout: answer.Timeout}.ReadReply()
		replied <- err
	}()
	select {
	case err = <-replied:
	case signal := <-signals:
		err = terminal.Interrupted(signal)
	}
	if err != nil {
		return err
	}
	s := newStreams(conn, console, signals)
	s.role = shell
	if err := s.attach(started{console.Mode}); err != nil {
		return err
	}
	err = s.relay()
	if errors.Is(err, errCut) {
		return errors.New("the run ended, or its guest broke off, before the command did")
	}
	return err
}

// PrintOutput prints what the run has printed. On a terminal it is filtered.
func PrintOutput(ctx context.Context, run *store.Run, follow bool) error {
	writers := map[byte]io.Writer{}
	for kind, file := range map[byte]*os.File{runproto.PacketStdout: os.Stdout, runproto.PacketStderr: os.Stderr} {
		writers[kind] = file
		if terminal.Is(file) {
			filter := terminal.NewFilter(file, func(terminal.Query) {})
			filter.NoMouse = true
			defer filter.Close()
			writers[kind] = filter
		}
	}
	if run.Session {
		return run.SessionError()
	}
	err := run.ReadOutput(ctx, follow, func(kind byte, untrustedData []byte) (err error) {
		if w, ok := writers[kind]; ok {
			_, err = w.Write(untrustedData)
		} else {
			terminal.Say("%s", untrustedData)
		}
		return err
	}, func() { terminal.Say("earlier output is no longer stored") })
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
