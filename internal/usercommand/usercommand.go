// Package usercommand runs a command that the configuration names, outside any sandbox.
package usercommand

import (
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"time"

	"qubicle/internal/process"
	"qubicle/internal/untrusted"
)

// Output runs a command of the user's in the folder / and a session of its own, and returns at most limit bytes of its stdout.
func Output(cmd *exec.Cmd, timeout time.Duration, limit int) ([]byte, error) {
	var stderr process.Tail
	stdout := &head{room: limit}
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", stdout, &stderr, time.Second
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err := cmd.Start()
	if err == nil {
		timer := time.AfterFunc(timeout, func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) })
		err = cmd.Wait()
		if !timer.Stop() {
			err = fmt.Errorf("it took longer than %s", timeout)
		}
	}
	if err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return nil, fmt.Errorf("%s: %w\n%s", untrusted.Name(cmd.Args[0]), err, &stderr)
	}
	return stdout.data, nil
}

// head keeps the start of what is written.
type head struct {
	data []byte
	room int
}

func (h *head) Write(data []byte) (int, error) {
	h.data = append(h.data, data[:min(len(data), h.room-len(h.data))]...)
	return len(data), nil
}
