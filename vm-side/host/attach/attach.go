package attach

import (
	"context"
	"errors"
	"io"
	"os"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
)

// Each of these returns an error that carries the exit status.

// Foreground starts a run, and stays attached until it ends or is detached.
func Foreground(spec live.Spec, console *terminal.Console, signals chan os.Signal) error {
	console.Describe()
	spec.Terminal = console.Mode
	return start(spec, console, signals, nil)
}

// Piped is Foreground for a command whose stdin and stdout belong to use. If that fails, the command is stopped.
func Piped(spec live.Spec, signals chan os.Signal, use func(untrustedStdout io.Reader, stdin io.WriteCloser) error) error {
	return start(spec, &terminal.Console{}, signals, use)
}

func start(spec live.Spec, console *terminal.Console, signals chan os.Signal, use func(io.Reader, io.WriteCloser) error) error {
	holder, err := live.Start(spec, nil)
	if err != nil {
		return err
	}
	s := newStreams(foreground, holder, console, signals)
	s.use = use
	err = s.relay()
	if errors.Is(err, live.ErrCut) {
		return holder.Died()
	} else if s.ended.Load() {
		holder.Wait(live.ExitTimeout)
	}
	return err
}

// Again returns to the command of a live run, until the run ends or is detached.
func Again(client live.Client, console *terminal.Console, signals chan os.Signal) error {
	console.Describe()
	conn, err := client.Attach(console.Mode)
	if err != nil {
		return err
	}
	err = newStreams(attached, conn, console, signals).relay()
	if errors.Is(err, live.ErrCut) {
		return failure.Hint(errors.New("the process that held the run has ended"), "qubicle show %s says how the run stands", client.Run.Label())
	}
	return err
}

// Shell runs a program, or a shell, in the sandbox of a live run.
func Shell(client live.Client, argv []string, console *terminal.Console) error {
	console.Describe()
	stream, _, err := client.Operate(context.Background(), runproto.Operation{Kind: runproto.OperationShell, Argv: argv, Terminal: console.Mode})
	if err != nil {
		return err
	}
	signals := terminal.CatchSignals() // while the guest starts the program
	replied := make(chan error, 1)
	go func() {
		_, err := stream.ReadReply()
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
	s := newStreams(shell, stream.Conn, console, signals)
	if err := s.attach(console.Mode); err != nil {
		return err
	}
	err = s.relay()
	if errors.Is(err, live.ErrCut) {
		return errors.New("the run ended, or its guest broke off, before the command did")
	}
	return err
}
