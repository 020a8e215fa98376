package live

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
)

// ExecInSession runs a command in a session, which it starts if there is none. It calls beforeStart
// only then. The returned error carries the exit status.
func ExecInSession(spec SessionSpec, argv []string, beforeStart func() error) error {
	console := terminal.Open()
	process, timeout, err := StartInSession(spec, sandbox.Program{Argv: argv, Terminal: console.Mode}, beforeStart)
	if err != nil {
		return err
	}
	return inplace.Attach(process, console, timeout)
}

// StartInSession starts a program in the current folder, and returns it with the profile's time-out.
func StartInSession(spec SessionSpec, program sandbox.Program, beforeStart func() error) (*sandbox.Process, time.Duration, error) {
	if err := store.CheckName(spec.Name); err != nil {
		return nil, 0, err
	}
	dir, err := unix.Getwd() // the real path
	if err != nil {
		return nil, 0, fmt.Errorf("cannot find the project's folder: %w", err)
	}
	program.Dir, program.Env = exact.String(dir), sandbox.PassedEnv()
	for tries := 1; ; tries++ {
		run := store.FindSession(dir, spec.Name)
		process, timeout, err := startCommand(run, sessionCommand{&spec, program})
		if !errors.Is(err, errEnding) || tries == 4 {
			return process, timeout, err
		}
		if err := startSession(spec, dir, beforeStart); err != nil {
			return nil, 0, err
		}
	}
}

// startCommand returns errEnding if run is nil, or does not answer.
func startCommand(run *store.Run, command sessionCommand) (*sandbox.Process, time.Duration, error) {
	if run == nil {
		return nil, 0, errEnding
	} else if err := run.CheckRelease(); err != nil {
		return nil, 0, err
	}
	socket, err := store.AtSocket(run, dialFile)
	if err != nil {
		return nil, 0, errEnding
	}
	var answer response
	switch {
	case frame.Write(socket, request{Kind: requestExec, Command: command}) != nil || frame.Read(socket, runproto.MaxRequest, &answer) != nil:
		return nil, 0, errors.New("the session has ended") // the command may have started, so it is not tried again
	case answer.Problem == errEnding.Error():
		run.AwaitResult()
		return nil, 0, errEnding
	case answer.Problem != "":
		return nil, 0, errors.New(answer.Problem)
	}
	process, err := sandbox.TakeOver(socket)
	return process, answer.Timeout, err
}

func dialFile(_, address string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.Connect(fd, &unix.SockaddrUnix{Name: address}); err != nil {
		unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "session"), nil
}

// startSession returns once the session can be reached, whoever has started it.
func startSession(spec SessionSpec, dir string, beforeStart func() error) error {
	held, err := store.LockSessions()
	if err != nil {
		return err
	}
	defer held.Close()
	if run := store.FindSession(dir, spec.Name); run != nil {
		if socket, err := store.AtSocket(run, dialFile); err == nil {
			return socket.Close()
		}
		run.AwaitResult()
	}
	if err := beforeStart(); err != nil {
		return err
	}
	conn, holder, err := startHolder(SessionCommand, spec, nil)
	if err != nil {
		return fmt.Errorf("cannot start the session's process: %w", err)
	}
	defer conn.Close()
	var answer response
	if frame.Read(conn, runproto.MaxRequest, &answer) != nil {
		return fmt.Errorf("the session's process has died (%s) %s", holder.Wait(finishTimeout), &holder.UntrustedStderr)
	}
	if answer.Problem != "" {
		holder.Wait(time.Minute)
		return failure.WithStatus(answer.Status, errors.New(answer.Problem))
	}
	return nil
}

// execInSession is Client.Exec for a session.
func (c Client) execInSession(argv []string) error {
	if len(argv) == 0 {
		argv = runproto.Shell
	}
	console := terminal.Open()
	dir, _ := unix.Getwd() // the session falls back to its project's top
	program := sandbox.Program{Argv: argv, Terminal: console.Mode, Dir: exact.String(dir), Env: sandbox.PassedEnv()}
	process, timeout, err := startCommand(c.Run, sessionCommand{Program: program})
	if err != nil {
		return err
	}
	return inplace.Attach(process, console, timeout)
}

// StopSession ends a session, and says what it has left.
func (c Client) StopSession(say report.Say) error {
	answer, err := c.ask(request{Kind: requestStop})
	if err != nil {
		return err
	}
	c.Run.AwaitResult()
	for _, text := range answer.Notices {
		say("%s", text)
	}
	say("stopped the session %s", c.Run.Name)
	return nil
}
