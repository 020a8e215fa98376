// Package redial keeps a caller connected to the gateway or the vault.
package redial

import (
	"sync"
	"time"
)

// redialPause is the least time between a call that failed and the next.
const redialPause = time.Second

// Call is the calling side of a call.
type Call interface {
	IsClosed() bool
	Close() error
}

// Redialer calls a service again when the last call has ended, as it does at max_call.
// The service treats each call as new, so no grant is carried over.
type Redialer[C Call] struct {
	dial func() (C, error)

	mu      sync.Mutex
	current C
	// failure is returned, without another call, until retry.
	failure error
	retry   time.Time
	closed  bool
}

// New makes the first call, and returns it too.
func New[C Call](dial func() (C, error)) (*Redialer[C], C, error) {
	first, err := dial()
	if err != nil {
		return nil, first, err
	}
	return &Redialer[C]{dial: dial, current: first}, first, nil
}

// Get returns a call that has not been seen to end, unless the Redialer is closed.
func (r *Redialer[C]) Get() (C, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed || !r.current.IsClosed() {
		return r.current, nil
	}
	if time.Now().Before(r.retry) {
		return r.current, r.failure
	}
	next, err := r.dial()
	if err != nil {
		r.failure, r.retry = err, time.Now().Add(redialPause)
		return r.current, err
	}
	r.current = next
	return next, nil
}

// Close ends the call, and makes no other.
func (r *Redialer[C]) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	return r.current.Close()
}
