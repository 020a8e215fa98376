// Package qrexec carries calls between domains. A service is a function over a
// byte stream and a Call, and does not know whether the stream is a qrexec
// call, a child process or a stream of another connection.
package qrexec

import (
	"errors"
	"fmt"
	"io"
	"os"

	"qubicle/internal/failure"
	"qubicle/internal/lock"
	"qubicle/internal/syntax"
)

// Call identifies the caller and the service that it asked for.
type Call struct {
	// Source is the qube that made this call, as dom0 named it. It may be relaying for another.
	Source   string
	Service  string
	Argument string
}

// Local is the Source of a call that did not go through qrexec. No qube has this name.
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
	// qrexec replaces unusual bytes, but it lets ".." and "--help" through.
	untrustedArgument := os.Getenv("QREXEC_SERVICE_ARGUMENT")
	if untrustedArgument == "" {
		untrustedArgument = syntax.DefaultProfile
	}
	if source != Local && !syntax.IsQube(source) {
		return Call{}, errors.New("the calling qube has no valid name")
	}
	if !syntax.IsProfile(untrustedArgument) {
		return Call{}, fmt.Errorf("%.40q is not a valid argument for %s", untrustedArgument, service)
	}
	return Call{Source: source, Service: service, Argument: untrustedArgument}, nil
}

// InQube reports whether this machine is a qube.
func InQube() bool {
	_, err := os.Stat("/usr/share/qubes/marker-vm")
	return err == nil
}

// TakeSlot enforces that the call's source has at most limit calls to this service open. Closing
// the result, or exiting, frees the slot.
func (c Call) TakeSlot(limit int) (io.Closer, error) {
	slot, err := lock.Slot(c.Service+"-"+c.Source, limit)
	if errors.Is(err, lock.ErrTaken) {
		return nil, failure.Hint(fmt.Errorf("%s already has %d calls of %s open", c.Source, limit, c.Service), "end some runs, or raise max_calls in the configuration of the qube that serves them")
	}
	return slot, err
}
