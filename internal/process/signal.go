package process

import (
	"fmt"
	"syscall"

	"qubicle/internal/failure"
)

// Killed describes a program that a signal has ended.
func Killed(program string, signal syscall.Signal) error {
	err := fmt.Errorf("%s was ended by signal %d (%s)", program, signal, signal)
	switch signal {
	case syscall.SIGXFSZ:
		return failure.Hint(err, "raise ulimit -f")
	case syscall.SIGKILL:
		return failure.Hint(err, "unless someone killed it, the machine or a cgroup ran out of memory")
	}
	return err
}
