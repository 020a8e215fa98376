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
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// results stores what a guest sends back. One goroutine at a time changes the stored run.
type results struct {
	plan plan.Run
	call *call.Call
	// sent is what the guest started from. bundle has its objects until they are stored with the run.
	sent        runproto.Manifest
	bundle      *project.Bundle
	id, scratch string
	storingSent sync.Mutex

	mu     sync.Mutex // guards the fields below
	stored *store.Live
	// hasSnapshot and hasKept are set while we have what the guest sent last.
	hasSnapshot, hasKept bool
	closed               bool
}

func newResults(p plan.Run, stored *store.Live, sent *project.Bundle, c *call.Call) *results {
	return &results{plan: p, call: c, sent: sent.Manifest, bundle: sent, id: stored.ID, scratch: stored.Scratch(), stored: stored}
}

// storeSent does nothing once it has succeeded.
func (s *results) storeSent() error {
	s.storingSent.Lock()
	defer s.storingSent.Unlock()
	if s.bundle == nil {
		return nil
	} else if err := s.stored.StoreSent(context.Background(), s.bundle); err != nil {
		return err
	}
	s.bundle = nil
	return nil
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

// receiveFinal begins the review of changed files while they are still being checked.
func (r *Run) receiveFinal(ctx context.Context, untrustedWork io.Reader) error {
	err := r.results.change(func() error {
		r.LastLook = git.Glance(r.open)
		ahead := quarantine.Ahead{ExpectsChanges: r.frontend.WillApply, Begin: func() { go review.LookAhead(r.LastLook, r.plan.Project) }}
		return r.results.receive(git.GlanceOn(ctx, r.LastLook), untrustedWork, false, ahead)
	})
	if quarantine.IsStorageFault(err) {
		return fmt.Errorf("%w: %w", call.ErrUnstored, err)
	}
	return err
}

func (s *results) receive(ctx context.Context, untrustedWork io.Reader, checkpoint bool, ahead quarantine.Ahead) error {
	if s.plan.Workspace != runproto.ReadWrite || s.plan.IsCheck {
		return nil // whatever the guest has to say
	}
	if err := s.storeSent(); err != nil {
		return fmt.Errorf("cannot store what was sent: %w", err)
	}
	return s.stored.Receive(ctx, untrustedWork, s.sent.Head, s.plan.Limits(), checkpoint, ahead)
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
		if err := s.receive(s.call.Live(), stream, true, quarantine.Ahead{}); err != nil {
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

// SnapshotSoon brings the next checkpoint forward.
func (r *Run) SnapshotSoon() {
	select {
	case r.hurry <- struct{}{}:
	default:
	}
}

// checkpoint is results.snapshot, with the usage so far in the record that it saves.
func (r *Run) checkpoint(quick bool) error {
	r.results.stored.Usage = r.usage(usage.Report{})
	err := r.results.snapshot(quick)
	if err != nil && r.Live().Err() == nil {
		r.setTrouble("checkpoints are failing: " + err.Error())
	} else if err == nil {
		r.setTrouble("")
	}
	return err
}

// setTrouble records why the work is not being stored, or with "" that it is. It tells the user when that begins.
func (r *Run) setTrouble(text string) {
	r.troubled.Lock()
	defer r.troubled.Unlock()
	if text != r.trouble {
		r.results.stored.SetTrouble(text)
	}
	if r.trouble == "" && text != "" {
		r.frontend.Console.Say("%s", text)
		if r.frontend.OnTrouble != nil {
			r.frontend.OnTrouble(text)
		}
	}
	r.trouble = text
}

// takeCheckpoints asks for a checkpoint at every interval, until the command ends.
func (r *Run) takeCheckpoints() {
	interval := time.Duration(r.plan.Settings.Checkpoint)
	for keptFails, due, quick := false, time.Now().Add(interval), false; ; {
		wait := time.Until(due)
		if quick {
			wait = min(wait, time.Second)
		}
		select {
		case <-r.Live().Done():
			return
		case <-r.hurry:
			quick = true
			continue
		case <-time.After(wait):
		}
		quick = false
		if time.Now().Before(due) {
			_ = r.Snapshot() // it reports its own failure
			continue
		}
		var keptErr error
		_ = r.results.change(func() error { // checkpoint reports its own failure
			if r.checkpoint(false) == nil {
				keptErr = r.results.fetchKept(r.Live())
			}
			return nil
		})
		if keptErr != nil && !keptFails && r.Live().Err() == nil {
			r.frontend.Console.Say("%v", keptErr)
		}
		keptFails, due = keptErr != nil, time.Now().Add(interval)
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
