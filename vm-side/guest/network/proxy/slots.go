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
	// maxStreams stays under mux.MaxStreams. Tunnels and API requests can each take only a
	// part of it, so that neither can block the other.
	maxStreams, maxTunnels, maxAPIRequests = 124, 104, 96
	// slotTimeout is how long a request waits for a slot before it gets an error.
	slotTimeout = 30 * time.Second
)

var errNoSlot = errors.New("no slot became free")

// slots limits the open streams, so that a request waits in the guest instead of being reset
// by the gateway.
type slots struct {
	streams, tunnels, requests pool

	mu      sync.Mutex
	waiting int
	// idle has the transports that may be keeping a stream open for a later request.
	idle map[*http.Transport]bool
}

// pool is one limit. Its users are named in the error.
type pool struct {
	taken chan struct{}
	users string
}

func newSlots() *slots {
	return &slots{
		streams:  pool{make(chan struct{}, maxStreams), "connections and API requests"},
		tunnels:  pool{make(chan struct{}, maxTunnels), "open connections"},
		requests: pool{make(chan struct{}, maxAPIRequests), "API requests in progress"},
		idle:     map[*http.Transport]bool{},
	}
}

func (s *slots) acquire(ctx context.Context, isTunnel bool) (release func(), err error) {
	own := s.requests
	if isTunnel {
		own = s.tunnels
	}
	if err := s.take(ctx, own); err != nil {
		return nil, err
	}
	if err := s.take(ctx, s.streams); err != nil {
		<-own.taken
		return nil, err
	}
	return func() {
		<-s.streams.taken
		<-own.taken
	}, nil
}

// take takes a slot. If none is free, it closes the idle streams and waits.
func (s *slots) take(ctx context.Context, from pool) error {
	select {
	case from.taken <- struct{}{}:
		return nil
	default:
	}
	s.addWaiting(1)
	defer s.addWaiting(-1)
	s.closeIdleIfNeeded()
	select {
	case from.taken <- struct{}{}:
		return nil
	case <-time.After(slotTimeout):
		return failure.Hint(fmt.Errorf("%w within %s: this run already has its limit of %d %s", errNoSlot, slotTimeout, cap(from.taken), from.users),
			"use fewer at once, or try again when one has ended")
	case <-ctx.Done():
		return ctx.Err()
	}
}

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
