package qrexec

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"qubicle/internal/failure"
)

// ErrNoGreeting means that a call ended before the service sent its greeting.
var ErrNoGreeting = errors.New("the call ended before it was answered")

// maxGreeting is longer than any service name and version.
const maxGreeting = 64

// Greet exchanges the line "SERVICE VERSION" with the other side. Templates and
// dom0 are updated at different times, so every protocol opens with it.
func Greet(conn io.ReadWriter, service string, version int) error {
	ours := fmt.Sprintf("%s %d", service, version)
	// Read even if the write fails: a peer that closed the call may have sent its version first.
	_, writeErr := io.WriteString(conn, ours+"\n")

	var untrustedLine []byte
	for b := make([]byte, 1); len(untrustedLine) < maxGreeting; untrustedLine = append(untrustedLine, b[0]) {
		if _, err := io.ReadFull(conn, b); err != nil {
			return fmt.Errorf("%w: %w", ErrNoGreeting, err)
		}
		if b[0] == '\n' {
			break
		}
	}
	if string(untrustedLine) == ours {
		if writeErr != nil {
			return fmt.Errorf("%w: %w", ErrNoGreeting, writeErr)
		}
		return nil
	}
	if untrustedVersion, ok := strings.CutPrefix(string(untrustedLine), service+" "); ok {
		return failure.Hint(
			fmt.Errorf("version mismatch: this side speaks %s version %d and the other side version %q", service, version, untrustedVersion),
			"update qubicle on both sides; in a template, shut it down and restart its qubes afterwards")
	}
	return failure.Hint(fmt.Errorf("the other side does not speak %s: it sent %q", service, untrustedLine),
		"check that its /etc/qubes-rpc/%s is ours and that no login script there prints anything", service)
}
