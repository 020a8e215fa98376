package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
)

// ErrEnded means that the command has ended, so that nothing more can be asked of its guest.
var ErrEnded = errors.New("the run has ended")

func (c *call) checkLive(ctx context.Context) error {
	select {
	case <-c.started:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// open starts an operation, once the guest has started.
func (c *call) open(ctx context.Context, op runproto.Operation) (*mux.Stream, error) {
	if err := c.checkLive(ctx); err != nil {
		return nil, err
	}
	return c.openStream(ctx, op)
}

func (c *call) openStream(ctx context.Context, op runproto.Operation) (*mux.Stream, error) {
	// A guest that accepts no streams makes this wait.
	opening, cancel := context.WithTimeoutCause(ctx, c.ConnectTimeout, stalled(c.ConnectTimeout))
	defer cancel()
	stream, err := mux.Open(opening, c.link, runproto.StreamOperation)
	if err == nil {
		_ = stream.SetWriteDeadline(time.Now().Add(c.ConnectTimeout))
		err = errors.Join(frame.Write(stream, op), stream.SetWriteDeadline(time.Time{}))
	}
	if err != nil && stream != nil {
		_ = stream.Reset()
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(opening), fmt.Errorf("cannot reach the guest: %w", err))
	}
	return stream, nil
}

func stalled(timeout time.Duration) error {
	return failure.Hint(fmt.Errorf("the guest did not answer within %s", config.Duration(timeout)),
		"if it is only slow, raise connect_timeout in the profile; qubicle stop ends the run")
}

// Deadliner is a connection whose reads and writes can time out.
type Deadliner interface {
	io.ReadWriter
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

// Watched is the stream of an operation. It fails if the guest stalls for Timeout.
type Watched struct {
	Conn    Deadliner
	Timeout time.Duration
}

func (w Watched) Read(p []byte) (int, error) {
	_ = w.Conn.SetReadDeadline(time.Now().Add(w.Timeout))
	n, err := w.Conn.Read(p)
	return n, w.explain(err)
}

func (w Watched) Write(p []byte) (int, error) {
	_ = w.Conn.SetWriteDeadline(time.Now().Add(w.Timeout))
	n, err := w.Conn.Write(p)
	return n, w.explain(err)
}

func (w Watched) explain(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return stalled(w.Timeout)
	}
	return err
}

// ReadReply reads the guest's reply, and returns its Problem as an error. Whatever
// pace the guest keeps, that takes no longer than Timeout.
func (w Watched) ReadReply() (untrustedReply runproto.Reply, err error) {
	_ = w.Conn.SetReadDeadline(time.Now().Add(w.Timeout))
	err = w.explain(frame.Read(w.Conn, runproto.MaxEvent, &untrustedReply))
	_ = w.Conn.SetReadDeadline(time.Time{})
	switch {
	case errors.Is(err, frame.ErrMalformed):
		return untrustedReply, violation("%v", err)
	case err == io.EOF || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || mux.Aborted(err):
		return untrustedReply, errors.New("the guest broke off before it had answered")
	case err == nil && untrustedReply.Problem != "":
		err = errors.New(untrusted.Text(untrusted.Clip(untrustedReply.Problem, 4000)))
	}
	return untrustedReply, err
}

// exchange carries out an operation that ends by itself, and calls use with its stream.
func (c *call) exchange(ctx context.Context, op runproto.Operation, timeout time.Duration, use func(Watched) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, transferTimeout, errors.New("the guest took too long"))
	defer cancel()
	stream, err := c.open(ctx, op)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = stream.Reset() })
	if err := use(Watched{stream, timeout}); err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// requestCheckpoints asks for a checkpoint at every interval, until the command ends.
func (c *call) requestCheckpoints() {
	for failures := 0; ; {
		select {
		case <-c.live.Done():
			return
		case <-time.After(c.Checkpoint):
		}
		// A run's whole workspace may have to be read before the reply.
		timeout := max(c.ConnectTimeout, collectTimeout)
		err := c.withStore(func() error { return errors.Join(c.snapshot(false, timeout), c.fetchKept(c.live)) })
		if err == nil || c.live.Err() != nil {
			failures = 0
			continue
		}
		// One failure means little: the command may have been truncating a file.
		failures++
		if failures == 2 {
			c.Console.Say("checkpoints are failing: %v", err)
		}
	}
}

// withStore calls change while nothing else changes the stored run.
func (c *call) withStore(change func() error) error {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	if c.closed {
		return ErrEnded
	}
	return change()
}

// snapshot stores a checkpoint, unless the last one is still current. It needs withStore.
func (c *call) snapshot(quick bool, timeout time.Duration) error {
	op := runproto.Operation{Kind: runproto.OperationSnapshot, Quick: quick, Force: !c.snapshotStored}
	err := c.exchange(c.live, op, timeout, func(stream Watched) error {
		untrustedReply, err := stream.ReadReply()
		switch {
		case err != nil:
			return err
		case untrustedReply.Unchanged && op.Force:
			return violation("it sent no snapshot")
		case untrustedReply.Unchanged:
			return nil
		}
		if err := c.Receive(c.live, stream, true); err != nil {
			return fmt.Errorf("the snapshot was refused: %w", err)
		}
		return nil
	})
	c.snapshotStored = err == nil
	return err
}

// fetchKept stores the kept state with the newest result. It needs withStore.
func (c *call) fetchKept(ctx context.Context) error {
	if len(c.Keep) == 0 {
		return nil
	}
	err := c.exchange(ctx, runproto.Operation{Kind: runproto.OperationKept, Force: !c.keptStored}, c.ConnectTimeout, func(stream Watched) error {
		if untrustedReply, err := stream.ReadReply(); err != nil || untrustedReply.Unchanged {
			return err
		}
		return c.ReceiveKept(stream)
	})
	c.keptStored = err == nil
	if err != nil {
		return fmt.Errorf("the kept state was not saved: %w", err)
	}
	return nil
}

// fetchFinalKept gives up at a signal, because the work itself is stored by now.
func (c *call) fetchFinalKept(ctx context.Context) {
	ctx, cancel := context.WithCancelCause(ctx)
	fetched := make(chan error, 1)
	go func() { fetched <- c.withStore(func() error { return c.fetchKept(ctx) }) }()
	defer cancel(nil)
	for {
		select {
		case <-c.Signals:
			cancel(errors.New("interrupted"))
		case err := <-fetched:
			if err != nil {
				c.Console.Say("%v", err)
			}
			return
		}
	}
}
