// Package failure gives the errors of every program one format: the program's name, what failed in
// lower case, and then a hint on how to fix it.
package failure

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"qubicle/internal/untrusted"
)

// These exit statuses come from Qubicle itself, not from the command that it ran. They follow
// timeout(1) and qrexec.
const (
	Timeout  = 124
	Internal = 125
	Refused  = 126
	NotFound = 127
)

// Hint adds a line to err that tells the user how to fix the problem.
func Hint(err error, format string, args ...any) error {
	return fmt.Errorf("%w\nhint: %s", err, fmt.Sprintf(format, args...))
}

type statusError struct {
	status int
	err    error
}

func (e *statusError) Error() string {
	if e.err == nil {
		return ""
	}
	return e.err.Error()
}

func (e *statusError) Unwrap() error { return e.err }

// WithStatus sets the exit status that err leads to. With a nil err the program
// exits silently, and with status 0 as well there is no error at all.
func WithStatus(status int, err error) error {
	if status == 0 && err == nil {
		return nil
	}
	return &statusError{status, err}
}

// Status returns the exit status for err: 0 for nil, and fallback if none was set.
func Status(err error, fallback int) int {
	if err == nil {
		return 0
	}
	if e, ok := errors.AsType[*statusError](err); ok {
		return e.status
	}
	return fallback
}

// Print writes a message. It escapes all of it, because errors quote file names and the output of
// other programs.
func Print(w io.Writer, program, message string) {
	if message == "" {
		return
	}
	text := untrusted.Text(strings.TrimRight(message, "\n"))
	fmt.Fprintf(w, "%s: %s\n", program, strings.ReplaceAll(text, "\n", "\n  "))
}
