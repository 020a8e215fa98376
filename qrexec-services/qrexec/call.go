// Package qrexec carries calls between domains. A service is a function over a
// byte stream and a Call, and does not know whether the stream is a qrexec
// call, a child process or a stream of another connection.
package qrexec

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/name"
	"qubicle/internal/xdg"
)

// Call says who asked for what.
type Call struct {
	// Source is the calling qube as dom0 named it: the last hop only.
	Source   string
	Service  string
	Argument string
}

// Local is the Source of a call that crossed no qrexec. No qube has this name.
const Local = "@local"

// Name returns SERVICE+ARGUMENT.
func (c Call) Name() string { return c.Service + "+" + c.Argument }

// Environ returns the variables that qrexec would set for this call.
func (c Call) Environ() []string {
	return []string{
		"QREXEC_REMOTE_DOMAIN=" + c.Source,
		"QREXEC_SERVICE_FULL_NAME=" + c.Name(),
		"QREXEC_SERVICE_ARGUMENT=" + c.Argument,
	}
}

// Incoming describes the call that this process was started for. No argument
// means the default profile.
func Incoming(service string) (Call, error) {
	source := os.Getenv("QREXEC_REMOTE_DOMAIN")
	if source == "" {
		return Call{}, failure.Hint(fmt.Errorf("%s is a qrexec service, and no qube is calling", service),
			"qrexec starts it through /etc/qubes-rpc/%s", service)
	}
	// qrexec replaces odd bytes but lets ".." and "--help" through.
	untrustedArgument := os.Getenv("QREXEC_SERVICE_ARGUMENT")
	if untrustedArgument == "" {
		untrustedArgument = name.DefaultProfile
	}
	if source != Local && !name.Qube(source) {
		return Call{}, errors.New("the calling qube has no valid name")
	}
	if !name.Profile(untrustedArgument) {
		return Call{}, fmt.Errorf("%.40q is not a valid argument for %s", untrustedArgument, service)
	}
	return Call{Source: source, Service: service, Argument: untrustedArgument}, nil
}

// InQube reports whether this machine is a qube.
func InQube() bool {
	_, err := os.Stat("/usr/share/qubes/marker-vm")
	return err == nil
}

// Stdio returns a service's side of its call. Closing it interrupts reads and
// writes. Descriptors 0 and 1 are left on /dev/null, so no child and no stray
// print can touch the call or hold it open.
func Stdio() (io.ReadWriteCloser, error) {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer null.Close()
	var files [2]*os.File
	for fd := range files {
		taken, err := syscall.Dup(fd)
		if err != nil {
			return nil, err
		}
		syscall.CloseOnExec(taken)
		if err := syscall.SetNonblock(taken, true); err != nil {
			return nil, err
		}
		if err := syscall.Dup3(int(null.Fd()), fd, 0); err != nil {
			return nil, err
		}
		files[fd] = os.NewFile(uintptr(taken), "call")
	}
	return pipes{files[0], files[1]}, nil
}

// pipes joins the two directions of a call.
type pipes struct{ in, out *os.File }

func (p pipes) Read(b []byte) (int, error)  { return p.in.Read(b) }
func (p pipes) Write(b []byte) (int, error) { return p.out.Write(b) }

func (p pipes) Close() error {
	p.in.Close()
	return p.out.Close()
}

// maxGreeting is longer than any service name and version.
const maxGreeting = 64

// Greet exchanges the line "SERVICE VERSION" with the other side. Templates and
// dom0 are updated at different times, so every protocol opens with it.
func Greet(conn io.ReadWriter, service string, version int) error {
	ours := fmt.Sprintf("%s %d", service, version)
	// A peer that has already given up has still said why, so read in any case.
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

// Admit takes one of the limit places that the call's source has with this
// service. Closing the result, or exiting, frees it.
func (c Call) Admit(limit int) (io.Closer, error) {
	place, err := fsutil.Slot(filepath.Join(xdg.Locks(), c.Service+"-"+c.Source), limit)
	if errors.Is(err, fsutil.ErrLocked) {
		return nil, failure.Hint(fmt.Errorf("%s already has %d calls of %s open", c.Source, limit, c.Service), "end some, or raise max_calls")
	}
	return place, err
}
