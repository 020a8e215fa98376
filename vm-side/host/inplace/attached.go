package inplace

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
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/launch"
)

// runAttached runs the plan on this process's own streams, and returns an error that
// carries the exit status. To save time, it installs the signal handlers while the sandbox
// starts.
func runAttached(ctx context.Context, p launch.Plan, target launch.Target, console *terminal.Console, timeout config.Duration, signals func() chan os.Signal) error {
	caught := make(chan chan os.Signal, 1)
	go func() { caught <- signals() }()
	p.Command.Terminal = console.Mode
	process, err := p.Start(ctx, target)
	if err != nil {
		return err
	}
	defer process.Release()
	defer console.Close()
	peer := terminal.Peer{
		Stdin: process.Stdin, Stdout: process.Stdout, Stderr: process.Stderr,
		Resize: process.Resize, Escape: func() { process.Stop(syscall.SIGTERM) },
	}
	var relaying sync.WaitGroup
	switch info, err := os.Stdin.Stat(); {
	case err != nil:
	case info.Mode().Type() == os.ModeNamedPipe:
		peer.Stdin = nil
		relaying.Go(func() { relayPipe(process.Stdin) })
	case info.Mode().IsRegular():
		peer.Stdin = nil
		relaying.Go(func() { relayFile(process.Stdin) })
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
	relaying.Wait()
	if timedOut.Load() {
		status, err = failure.Timeout, fmt.Errorf("the command timed out after %s", timeout)
	}
	if drainErr := console.Drain(); drainErr != nil {
		return errors.Join(drainErr, err)
	}
	return failure.WithStatus(status, err)
}
