package qrexec

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"qubicle/internal/failure"
)

// ErrNoGreeting means that a call ended before the service sent its greeting.
var ErrNoGreeting = errors.New("the call ended before it was answered")

// Mismatch means that the two sides of a call are from different releases.
type Mismatch struct {
	Service      string
	Ours, Theirs int
}

func (m Mismatch) Error() string {
	return fmt.Sprintf("version mismatch: this side speaks %s version %d and the other side version %d", m.Service, m.Ours, m.Theirs)
}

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
	untrustedVersion, ok := strings.CutPrefix(string(untrustedLine), service+" ")
	if theirs, err := strconv.Atoi(untrustedVersion); ok && err == nil {
		return Mismatch{service, version, theirs}
	}
	return failure.Hint(fmt.Errorf("the other side does not speak %s: it sent %q", service, untrustedLine),
		"check that its /etc/qubes-rpc/%s is ours and that no login script there prints anything", service)
}
