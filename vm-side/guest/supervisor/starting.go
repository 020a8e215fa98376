package supervisor

import (
	"context"
	"errors"
	"sync"

	"qubicle/vm-side/sandbox/launch"
)

// starting is a command whose sandbox or container starts while its workspace is still being written.
type starting struct {
	written chan error
	wait    func() (*launch.Process, error)
}

// beginCommand starts the command's sandbox on the workspace as it is laid out now, in place of any earlier one.
// Nothing but the workspace may be written from then on.
func (s *supervisor) beginCommand(ctx context.Context) {
	s.abandonCommand()
	c, target := &starting{written: make(chan error, 1)}, s.target
	target.Ready = sync.OnceValue(func() error { return <-c.written })
	target.Say = func(message string) {
		if target.Ready() == nil {
			s.notice(message)
		}
	}
	if s.layered != nil {
		target.Layered, target.Unstack = new(s.layered.Layered), func() error { return s.flatten(ctx) }
		target.Layered.IsCommand = true
	}
	c.wait = sync.OnceValues(func() (*launch.Process, error) {
		target.Services = s.services()
		return s.plan.Start(ctx, target)
	})
	go func() { _, _ = c.wait() }() // it keeps its result
	s.starting = c
}

// abandonCommand takes down the sandbox that is starting, if there is one.
func (s *supervisor) abandonCommand() {
	if s.starting != nil {
		s.starting.written <- errors.New("the workspace was not written")
		_, _ = s.starting.wait()
		s.starting = nil
	}
}

// startCommand lets the command run, now that the workspace is whole.
func (s *supervisor) startCommand(ctx context.Context) (*launch.Process, error) {
	if s.starting == nil {
		s.beginCommand(ctx)
	}
	c := s.starting
	s.starting = nil
	c.written <- nil
	return c.wait()
}
