package terminal

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"qubicle/internal/failure"
)

// stopSignals ask us to end.
var stopSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// CatchSignals delivers the stop signals, less any that nohup or a shell had us
// ignore. It also turns a closed stdout into an error in place of our death.
func CatchSignals() chan os.Signal {
	signals := make(chan os.Signal, 8)
	for _, s := range stopSignals {
		if s != syscall.SIGHUP || !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return signals
}

// UntilSignal returns a context that a signal ends. Once release has returned,
// signals are left for another reader.
func UntilSignal(signals <-chan os.Signal) (ctx context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(context.Background())
	released, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		select {
		case s := <-signals:
			cancel(Interrupted(s))
		case <-released:
		}
	}()
	return ctx, func() {
		close(released)
		<-done
	}
}

// Interruptible calls work with a context that a signal ends. If work then fails, the error is
// that of the signal. If it succeeds all the same, the signal is left for the next reader.
func Interruptible(signals chan os.Signal, work func(context.Context) error) error {
	ctx, release := UntilSignal(signals)
	err := work(ctx)
	release()
	if cause := context.Cause(ctx); cause != nil && err != nil {
		return cause
	} else if cause != nil {
		go func() { signals <- syscall.Signal(failure.Status(cause, 0) - 128) }()
	}
	return err
}

// Interrupted returns the error, and the exit status, for work that a signal has ended.
func Interrupted(signal os.Signal) error {
	return failure.WithStatus(128+int(signal.(syscall.Signal)), errors.New("interrupted"))
}
