package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// results stores what a guest sends back. One goroutine at a time changes the stored run.
type results struct {
	plan plan.Run
	call *call.Call
	// sent is what the guest started from, and storeSent stores that with the run, once.
	sent      runproto.Manifest
	storeSent func() error

	mu     sync.Mutex // guards the fields below
	stored *store.Live
	// hasSnapshot and hasKept are set while we have what the guest sent last.
	hasSnapshot, hasKept bool
	closed               bool
}

func newResults(p plan.Run, stored *store.Live, sent *project.Bundle, c *call.Call) *results {
	storeSent := sync.OnceValue(func() error { return stored.StoreSent(context.Background(), sent) })
	return &results{plan: p, call: c, sent: sent.Manifest, storeSent: storeSent, stored: stored}
}

// change calls do while nothing else changes the stored run. The other methods need that.
func (s *results) change(do func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return call.ErrEnded
	}
	return do()
}

// close gives the stored run back, and refuses all later changes.
func (s *results) close() *store.Live {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	_ = s.storeSent() // if that has failed, so has every result
	return s.stored
}

func (s *results) receiveFinal(ctx context.Context, untrustedWork io.Reader) error {
	return s.change(func() error { return s.receive(ctx, untrustedWork, false) })
}

func (s *results) receive(ctx context.Context, untrustedWork io.Reader, checkpoint bool) error {
	if s.plan.Workspace != runproto.ReadWrite {
		return nil // whatever the guest has to say
	}
	if err := s.storeSent(); err != nil {
		return fmt.Errorf("cannot store what was sent: %w", err)
	}
	return s.stored.Receive(ctx, untrustedWork, s.sent.Head, s.plan.Limits(), checkpoint)
}

// snapshot stores a checkpoint, unless the last one is still current.
func (s *results) snapshot(quick bool) error {
	timeout := s.timeout()
	if !quick { // the whole workspace may have to be read before the reply
		timeout = max(timeout, call.CollectTimeout)
	}
	op := runproto.Operation{Kind: runproto.OperationSnapshot, Quick: quick, Force: !s.hasSnapshot}
	err := s.call.Exchange(s.call.Live(), op, timeout, func(stream call.Watched) error {
		switch untrustedReply, err := stream.ReadReply(); {
		case err != nil:
			return err
		case untrustedReply.Unchanged && op.Force:
			return errors.New("the guest broke the protocol: it sent no snapshot")
		case untrustedReply.Unchanged:
			return nil
		}
		if err := s.receive(s.call.Live(), stream, true); err != nil {
			return fmt.Errorf("the snapshot was refused: %w", err)
		}
		return nil
	})
	s.hasSnapshot = err == nil
	return err
}

// fetchKept stores the kept state with the newest result.
func (s *results) fetchKept(ctx context.Context) error {
	if len(s.stored.Keep) == 0 {
		return nil
	}
	err := s.call.Exchange(ctx, runproto.Operation{Kind: runproto.OperationKept, Force: !s.hasKept}, s.timeout(), func(stream call.Watched) error {
		if untrustedReply, err := stream.ReadReply(); err != nil || untrustedReply.Unchanged {
			return err
		}
		return s.stored.ReceiveKept(stream)
	})
	s.hasKept = err == nil
	if err != nil {
		return fmt.Errorf("the kept state was not saved: %w", err)
	}
	return nil
}

func (s *results) timeout() time.Duration { return time.Duration(s.plan.Settings.ConnectTimeout) }

// Update changes the run's record and saves it.
func (r *Run) Update(change func(*store.Record)) error {
	return r.results.change(func() error {
		change(&r.results.stored.Record)
		return r.results.stored.Save()
	})
}

// Snapshot stores the workspace as it is now.
func (r *Run) Snapshot() error {
	if err := r.AwaitStart(); err != nil {
		return err
	}
	return r.results.change(func() error { return r.checkpoint(true) })
}

// checkpoint is results.snapshot, with the usage so far in the record that it saves.
func (r *Run) checkpoint(quick bool) error {
	r.results.stored.Usage = r.usage(usage.Report{})
	return r.results.snapshot(quick)
}

// takeCheckpoints asks for a checkpoint at every interval, until the command ends.
func (r *Run) takeCheckpoints() {
	for failures := 0; ; {
		select {
		case <-r.Live().Done():
			return
		case <-time.After(time.Duration(r.plan.Settings.Checkpoint)):
		}
		err := r.results.change(func() error { return errors.Join(r.checkpoint(false), r.results.fetchKept(r.Live())) })
		if err == nil || r.Live().Err() != nil {
			failures = 0
			continue
		}
		// One failure means little: the command may have been truncating a file.
		failures++
		if failures == 2 {
			r.frontend.Console.Say("checkpoints are failing: %v", err)
		}
	}
}

// fetchLastKept gives up at a signal, because the work itself is stored by now.
func (r *Run) fetchLastKept() {
	ctx, release := terminal.UntilSignal(r.frontend.Signals)
	defer release()
	if err := r.results.change(func() error { return r.results.fetchKept(ctx) }); err != nil {
		r.frontend.Console.Say("%v", err)
	}
}
