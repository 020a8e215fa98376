// Package process starts, watches and describes child processes.
package process

import (
	"os"
	"os/exec"
	"syscall"
	"time"
)

// outputTimeout is how long a process's descendants may keep its stderr open after it has exited.
const outputTimeout = 2 * time.Second

// Child is a process that runs in a session of its own, so that Ctrl-C does not reach it.
type Child struct {
	// UntrustedStderr has the end of what the process wrote there.
	UntrustedStderr Tail

	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts cmd, and takes over its stderr.
func Start(cmd *exec.Cmd) (*Child, error) {
	c := &Child{cmd: cmd, exited: make(chan struct{})}
	cmd.Stderr, cmd.WaitDelay, cmd.SysProcAttr = &c.UntrustedStderr, outputTimeout, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // Child.Wait returns the outcome
		close(c.exited)
	}()
	return c, nil
}

// Pid returns the ID of the process.
func (c *Child) Pid() int { return c.cmd.Process.Pid }

// Exited returns a channel that is closed when the process has exited.
func (c *Child) Exited() <-chan struct{} { return c.exited }

// Wait waits for the process to exit, and kills it if that takes longer than timeout.
func (c *Child) Wait(timeout time.Duration) *os.ProcessState {
	defer time.AfterFunc(timeout, func() { _ = c.cmd.Process.Kill() }).Stop()
	<-c.exited
	return c.cmd.ProcessState
}
