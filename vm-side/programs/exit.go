package programs

import (
	"fmt"
	"os"
	"syscall"

	"qubicle/internal/failure"
)

// These use syscall.Exit, because os.Exit lingers for a second under the race detector.

// Exit ends a program that git or a person has started.
func Exit(name string, err error) {
	if err != nil {
		failure.Print(os.Stderr, name, err.Error())
	}
	syscall.Exit(failure.Status(err, 1))
}

// ExitHelper ends a process that one of ours has started, which escapes and prints the message.
func ExitHelper(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		syscall.Exit(failure.Internal)
	}
	syscall.Exit(0)
}
