package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"qubicle/internal/failure"
)

const (
	// Together these stay under mux.MaxStreams.
	maxTunnels, maxAPIRequests = 104, 20
	// slotTimeout is how long a request waits for a slot before it gets an error.
	slotTimeout = 30 * time.Second
)

var errNoSlot = errors.New("no slot became free")

// slots limits the streams of one kind, so that a request waits in the guest
// instead of being reset by the gateway.
type slots struct {
	// users names what holds these slots, for the error message.
	users string
	taken chan struct{}

	mu      sync.Mutex
	waiting int
	// idle has the transports that may be keeping a stream open for a later request.
	idle map[*http.Transport]bool
}

func newSlots(count int, users string) *slots {
	return &slots{users: users, taken: make(chan struct{}, count), idle: map[*http.Transport]bool{}}
}

// acquire takes a slot. If none is free, it closes the idle streams and waits.
func (s *slots) acquire(ctx context.Context) error {
	select {
	case s.taken <- struct{}{}:
		return nil
	default:
	}
	s.addWaiting(1)
	defer s.addWaiting(-1)
	s.closeIdleIfNeeded()
	select {
	case s.taken <- struct{}{}:
		return nil
	case <-time.After(slotTimeout):
		return failure.Hint(fmt.Errorf("%w within %s: this run already has its limit of %d %s", errNoSlot, slotTimeout, cap(s.taken), s.users),
			"use fewer at once, or try again when one has ended")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *slots) release() { <-s.taken }

func (s *slots) addWaiting(delta int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting += delta
}

// markIdle lets a transport that has finished a request keep its stream, but only
// until another request needs the slot.
func (s *slots) markIdle(transport *http.Transport) {
	s.mu.Lock()
	s.idle[transport] = true
	s.mu.Unlock()
	s.closeIdleIfNeeded()
}

// forget closes the idle stream of a transport that will not be used again.
func (s *slots) forget(transport *http.Transport) {
	s.mu.Lock()
	delete(s.idle, transport)
	s.mu.Unlock()
	transport.CloseIdleConnections()
}

func (s *slots) closeIdleIfNeeded() {
	var idle map[*http.Transport]bool
	s.mu.Lock()
	if s.waiting > 0 {
		idle, s.idle = s.idle, map[*http.Transport]bool{}
	}
	s.mu.Unlock()
	for transport := range idle {
		transport.CloseIdleConnections()
	}
}
