package inplace

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// attached is a command whose streams this process has.
type attached struct {
	*sandbox.Process
	Wait func() (int, error)
	// Stop sends a signal, and kills the command if that does not end it.
	Stop func(syscall.Signal)
}

// Attach connects this process's streams to a command of a session. The returned error carries its exit status.
func Attach(p *sandbox.Process, console *terminal.Console, timeout time.Duration) error {
	signals := make(chan chan os.Signal, 1)
	go func() { signals <- terminal.CatchSignals() }()
	p.OnNotice = func(text string) { console.Say("%s", text) }
	giveBack := func() {}
	wait := func() (int, error) {
		status, err := p.Wait()
		giveBack = p.GiveBackOutput()
		return status, err
	}
	stop := func(signal syscall.Signal) { p.StopWithin(launch.StopGrace, signal) }
	defer func() { giveBack() }()
	return attach(attached{p, wait, stop}, console, timeout, signals)
}

// attach relays this process's own streams, and returns an error that carries the exit status. To
// save time, the signal handlers are installed meanwhile.
func attach(process attached, console *terminal.Console, timeout time.Duration, caught <-chan chan os.Signal) error {
	defer console.Close()
	peer := terminal.Peer{
		Stdin: process.Stdin, Stdout: process.Stdout, Stderr: process.Stderr,
		Resize: process.Resize, Escape: func() { process.Stop(syscall.SIGTERM) },
	}
	// A background process of a session may keep the command's stdin open, so the relays are told of its end.
	var relaying sync.WaitGroup
	var ended [2]int
	if err := unix.Pipe2(ended[:], unix.O_CLOEXEC); err != nil {
		return err
	}
	switch info, err := os.Stdin.Stat(); {
	case err != nil:
	case info.Mode().Type() == os.ModeNamedPipe:
		peer.Stdin = nil
		relaying.Go(func() { relayPipe(process.Stdin, ended[0]) })
	case info.Mode().IsRegular():
		peer.Stdin = nil
		relaying.Go(func() { relayFile(process.Stdin, ended[0]) })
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
		defer time.AfterFunc(timeout, func() {
			timedOut.Store(true)
			process.Stop(syscall.SIGTERM)
		}).Stop()
	}
	status, err := process.Wait()
	unix.Close(ended[1])
	relaying.Wait()
	if timedOut.Load() {
		status, err = failure.Timeout, fmt.Errorf("the command timed out after %s", config.Duration(timeout))
	}
	if drainErr := console.Drain(); drainErr != nil {
		return errors.Join(drainErr, err)
	}
	return failure.WithStatus(status, err)
}
