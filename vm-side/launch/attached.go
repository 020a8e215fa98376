package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/terminal"
)

// RunAttached runs the plan on this process's own streams, and returns an error
// that carries the exit status. Signals are asked for while the sandbox starts.
func (p Plan) RunAttached(ctx context.Context, site Site, console *terminal.Console, timeout config.Duration, signals func() chan os.Signal) error {
	caught := make(chan chan os.Signal, 1)
	go func() { caught <- signals() }()
	p.Job.Terminal = console.Mode
	process, err := p.Start(ctx, site)
	if err != nil {
		return err
	}
	defer process.Release()
	defer console.Close()
	peer := terminal.Peer{
		Stdin: process.Stdin, Stdout: process.Stdout, Stderr: process.Stderr,
		Resize: process.Resize, Escape: func() { process.Stop(syscall.SIGTERM) },
	}
	var lending sync.WaitGroup
	switch info, err := os.Stdin.Stat(); {
	case err != nil:
	case info.Mode().Type() == os.ModeNamedPipe:
		peer.Stdin = nil
		lending.Go(func() { lend(process.Stdin) })
	case info.Mode().IsRegular():
		peer.Stdin = nil
		lending.Go(func() { relayFile(process.Stdin) })
	}
	if err := console.Attach(peer); err != nil {
		return err
	}
	go func() {
		for signal := range <-caught {
			process.Stop(signal.(syscall.Signal))
		}
	}()
	var timedOut atomic.Bool
	if timeout > 0 {
		defer time.AfterFunc(time.Duration(timeout), func() {
			timedOut.Store(true)
			process.Stop(syscall.SIGTERM)
		}).Stop()
	}
	status, err := process.Wait()
	lending.Wait()
	if timedOut.Load() {
		status, err = failure.Timeout, fmt.Errorf("the command timed out after %s", timeout)
	}
	if drainErr := console.Drain(); drainErr != nil {
		return errors.Join(drainErr, err)
	}
	return failure.WithStatus(status, err)
}
