package supervisor

import (
	"context"
	"errors"
	"io"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/network"
)

const (
	// viewInterval is the least time between two views of the screen.
	viewInterval = 100 * time.Millisecond
	// An agent drops what is typed while it starts. So a message waits until the agent first seems to, or for startTime.
	startTime = 20 * time.Second
	// An agent that has drawn nothing is still starting, however quiet it is, until blankTime has passed.
	blankTime = time.Minute
	// An agent takes an Enter that comes sooner than submitDelay for a part of the paste.
	submitDelay = 500 * time.Millisecond
)

// agent is what the supervisor knows of the command as something that a person talks to.
type agent struct {
	// began is when the command started, and appeared when it was first seen to be there.
	began, appeared atomic.Pointer[time.Time]
	// hasWaited is set once it has seemed to wait for input.
	hasWaited atomic.Bool
	typing    sync.Mutex
}

// reportStatus tells the caller of each change, until the command ends.
func (s *supervisor) reportStatus(running context.Context, services *network.Network) {
	last := runproto.Event{Kind: runproto.EventStatus, Activity: runproto.Working}
	for tick := time.Tick(runproto.Heartbeat); ; {
		select {
		case <-running.Done():
			return
		case <-tick:
		}
		used, isCalling := services.UsageSoFar()
		now := runproto.Event{Kind: runproto.EventStatus, Activity: runproto.Working, Denied: services.Denied(), Usage: used}
		if s.hasKeyboard() && s.hasAppeared() {
			now.Activity = s.screen.Activity(isCalling)
		}
		if now.Activity != runproto.Working {
			s.hasWaited.Store(true)
		}
		if !reflect.DeepEqual(now, last) && s.sendEvent(now) == nil {
			last = now
		}
	}
}

// hasAppeared reports whether the command has started and, if it is an agent, has drawn something.
func (s *supervisor) hasAppeared() bool {
	if began := s.began.Load(); s.appeared.Load() == nil && began != nil &&
		(s.Plan.Command.AgentProgram == "" || !s.screen.IsBlank() || time.Since(*began) > blankTime) {
		s.appeared.Store(new(time.Now()))
	}
	return s.appeared.Load() != nil
}

func (s *supervisor) hasKeyboard() bool { return s.screen != nil && s.Plan.Command.Terminal.Stdin }

// sendViews sends the screen until the caller closes the stream.
func (s *supervisor) sendViews(running context.Context, r *replier) error {
	if s.screen == nil {
		return errors.New("the command has no terminal")
	}
	ctx, left := context.WithCancel(running)
	go func() {
		defer left()
		_, _ = io.Copy(io.Discard, r)
	}()
	for to := r.body(); ; time.Sleep(viewInterval) {
		view, written := s.screen.View()
		if err := frame.Write(to, view); err != nil {
			return err
		}
		select {
		case <-written:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// typeMessage enters a message as a person would.
func (s *supervisor) typeMessage(running context.Context, text string) error {
	if !s.hasKeyboard() {
		return errors.New("the command has no terminal to type into")
	}
	for !s.hasAppeared() || !s.hasWaited.Load() && time.Since(*s.appeared.Load()) < startTime {
		select {
		case <-running.Done():
			return running.Err()
		case <-time.After(viewInterval):
		}
	}
	s.typing.Lock()
	defer s.typing.Unlock()
	if _, err := io.WriteString(s.process.Stdin, s.screen.Keys(text)); err != nil {
		return err
	}
	time.Sleep(submitDelay)
	_, err := io.WriteString(s.process.Stdin, "\r")
	return err
}
