package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
	"qubicle/vm-side/host/ask"
)

// widened has the rules that the user has added while the command runs.
type widened struct {
	mu    sync.Mutex
	rules hosts.Rules
	// grown, if not nil, is closed at the next rule.
	grown chan struct{}
}

// Allow adds an entry of allow for the rest of the command. That also answers a question about such a host.
func (b *Broker) Allow(entry string) error {
	rule, err := hosts.ParseRule(entry)
	if err != nil {
		return err
	}
	host, _, _ := strings.Cut(strings.ToLower(entry), ":")
	if api := provider.At(hosts.Destination{Host: host, Port: 443}, b.caller.Profile.Gateway.API); api != "" {
		return fmt.Errorf("%s: %s", untrusted.Name(entry), provider.Advice(api))
	} else if d, err := hosts.Parse(entry); err == nil && d.IsLoopback() {
		return failure.Hint(errors.New("a port of this machine's loopback can be allowed only when a run starts"), "stop the run, and resume it with --allow %s", d)
	} else if err := b.caller.Log.Decide("allow", nil, "profile", b.caller.Profile.Name, "host", entry); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rules = append(b.rules, rule)
	if b.grown != nil {
		close(b.grown)
		b.grown = nil
	}
	return nil
}

// allows also returns a channel that is closed when the answer may have changed.
func (w *widened) allows(untrustedDestination string) (_ bool, grown <-chan struct{}) {
	d, err := hosts.Parse(untrustedDestination)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.grown == nil {
		w.grown = make(chan struct{})
	}
	return err == nil && w.rules.Allow(d), w.grown
}

// askAbout asks the user about a destination, until they answer or allow it.
func (b *Broker) askAbout(ctx context.Context, untrustedDestination string) (approve.Answer, error) {
	ctx, withdraw := context.WithCancelCause(ctx)
	defer withdraw(nil)
	go func() {
		for ctx.Err() == nil {
			allowed, grown := b.allows(untrustedDestination)
			if allowed {
				withdraw(ask.ErrAllowed)
			}
			select {
			case <-grown:
			case <-ctx.Done():
			}
		}
	}()
	q := approve.Connect{Client: b.caller.Client, Profile: b.caller.Profile.Name, Host: untrustedDestination}
	return b.caller.asker(gatewayproto.Service.Name)(ctx, &q) // which checks the host
}
