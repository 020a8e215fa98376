package sessions

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/socket"
)

// Exec runs a command in a session, which it starts if there is none. It calls beforeStart
// only then. The returned error carries the exit status.
func Exec(spec live.SessionSpec, argv, env []string, console *terminal.Console, beforeStart func() error) error {
	process, timeout, err := Start(spec, sandbox.Program{Argv: argv, Env: env, Terminal: console.Mode}, beforeStart)
	if err != nil {
		return err
	}
	return inplace.Attach(process, console, timeout)
}

// Start starts a program in the current folder, and returns it with the profile's time-out.
func Start(spec live.SessionSpec, program sandbox.Program, beforeStart func() error) (*sandbox.Process, time.Duration, error) {
	if err := store.CheckName(spec.Name); err != nil {
		return nil, 0, err
	}
	dir, err := unix.Getwd() // the real path
	if err != nil {
		return nil, 0, fmt.Errorf("cannot find the project's folder: %w", err)
	}
	program.Dir, program.Inherited = exact.String(dir), sandbox.Inherit()
	for tries := 1; ; tries++ {
		run := store.FindSession(dir, spec.Name)
		process, timeout, err := startCommand(run, &spec, program)
		if !errors.Is(err, live.ErrEnded) {
			return process, timeout, err
		} else if tries == 4 {
			return nil, 0, errors.New("the session keeps ending")
		}
		if err := startSession(spec, dir, beforeStart); err != nil {
			return nil, 0, err
		}
	}
}

// startCommand returns live.ErrEnded if run is nil, or does not answer.
func startCommand(run *store.Run, spec *live.SessionSpec, program sandbox.Program) (*sandbox.Process, time.Duration, error) {
	if run == nil {
		return nil, 0, live.ErrEnded
	} else if err := run.CheckRelease(); err != nil {
		return nil, 0, err
	}
	conn, err := socket.At(run.Socket(), dialFile)
	if err != nil {
		return nil, 0, live.ErrEnded
	}
	_ = frame.Write(conn, live.Request{Kind: live.RequestExec, Session: spec, Program: program}) // a holder that has gone sends no response
	answer, err := live.ReadResponse(conn)
	if errors.Is(err, live.ErrCut) {
		err = errors.New("the session has ended") // the command may have started, so it is not tried again
	} else if errors.Is(err, live.ErrEnded) {
		run.AwaitResult()
	}
	if err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	process, err := sandbox.TakeOver(conn)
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
func startSession(spec live.SessionSpec, dir string, beforeStart func() error) error {
	held, err := store.LockSessions()
	if err != nil {
		return err
	}
	defer held.Close()
	if run := store.FindSession(dir, spec.Name); run != nil {
		if conn, err := socket.At(run.Socket(), dialFile); err == nil {
			return conn.Close()
		}
		run.AwaitResult()
	}
	if err := beforeStart(); err != nil {
		return err
	}
	holder, err := live.StartHolder(Command, "", spec, nil)
	if err != nil {
		return fmt.Errorf("cannot start the session's process: %w", err)
	}
	defer holder.Close()
	_, err = live.ReadResponse(holder)
	if errors.Is(err, live.ErrCut) {
		return errors.New("the session's process has died " + holder.Wait(live.ExitTimeout))
	} else if err != nil {
		holder.Wait(time.Minute)
	}
	return err
}

// Shell runs a program, or a shell, in the session that is run. The returned error carries the exit status.
func Shell(run *store.Run, argv []string, console *terminal.Console) error {
	if len(argv) == 0 {
		argv = runproto.Shell
	}
	dir, _ := unix.Getwd() // the session falls back to its project's top
	program := sandbox.Program{Argv: argv, Terminal: console.Mode, Dir: exact.String(dir), Inherited: sandbox.Inherit()}
	process, timeout, err := startCommand(run, nil, program)
	if err != nil {
		return err
	}
	return inplace.Attach(process, console, timeout)
}
