package sandbox

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
)

// LeaderCommand is the argument that makes this program call Leader.
const LeaderCommand = "_leader"

// Leader stands where a shell would, between a terminal's session and its program.
// The kernel discards Ctrl-Z for a program that leads its own session, so one that
// suspends itself would wait for SIGCONT forever. Leader continues it at once.
func Leader() error {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM)
	argv := os.Args[2:]
	pid, err := forkExec(argv, os.Environ(), []*os.File{os.Stdin, os.Stdout, os.Stderr}, &syscall.SysProcAttr{Foreground: true, Ctty: 1})
	if err != nil {
		status, err := cannotRun(argv[0], err)
		failure.Print(os.Stderr, "qubicle", err.Error())
		syscall.Exit(status)
	}
	go func() {
		for s := range signals {
			_ = unix.Kill(-pid, s.(syscall.Signal)) // the group may just have ended
		}
	}()
	for {
		var status unix.WaitStatus
		switch _, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil); {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return err
		case status.Stopped():
			_ = unix.Kill(-pid, unix.SIGCONT)
		default:
			syscall.Exit(exitStatus(status))
		}
	}
}
