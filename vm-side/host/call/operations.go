package call

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
)

// maxRedraw has room for a large screen and its scrollback, in many colours.
const maxRedraw = 8 << 20

// AwaitStart waits until the guest serves operations, and returns ErrEnded if it no longer does.
func (c *Call) AwaitStart() error {
	select {
	case <-c.started:
	case <-c.live.Done():
	}
	return context.Cause(c.live)
}

// Open starts an operation whose stream the caller uses and closes. Files can also be copied out of a guest whose result cannot be stored.
func (c *Call) Open(op runproto.Operation) (*mux.Stream, error) {
	if op.Kind == runproto.OperationCopyOut && c.ifUnstored(func(*machine) error { return nil }) {
		return c.open(context.Background(), op)
	} else if err := c.AwaitStart(); err != nil {
		return nil, err
	}
	return c.open(c.live, op)
}

func (c *Call) open(ctx context.Context, op runproto.Operation) (*mux.Stream, error) {
	// A guest that accepts no streams makes this wait.
	opening, cancel := context.WithTimeoutCause(ctx, c.timing.Connect, stalled(c.timing.Connect))
	defer cancel()
	stream, err := mux.Open(opening, c.link, runproto.StreamOperation)
	if err == nil {
		_ = stream.SetWriteDeadline(time.Now().Add(c.timing.Connect))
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

// Exchange carries out an operation that ends by itself, and calls use with its stream. The
// guest must have started, and may stall for timeout if it still sends its heartbeats.
func (c *Call) Exchange(ctx context.Context, op runproto.Operation, timeout time.Duration, use func(Watched) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, TransferTimeout, errors.New("the guest took too long"))
	defer cancel()
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	answering := *c.answering.Load()
	defer context.AfterFunc(answering, func() { giveUp(context.Cause(answering)) })()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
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

// Dial connects to a port on the guest's loopback.
func (c *Call) Dial(port uint16) (*mux.Stream, error) {
	stream, err := c.Open(runproto.Operation{Kind: runproto.OperationDial, Port: port})
	if err != nil {
		return nil, err
	}
	if _, err := (Watched{stream, c.timing.Connect}).ReadReply(); err != nil {
		_ = stream.Reset()
		return nil, err
	}
	return stream, nil
}

// Redraw returns the output that draws the command's screen on a new terminal, and
// how much of the command's stdout the guest says that this stands for.
func (c *Call) Redraw(terminal runproto.Terminal) (untrustedOutput []byte, untrustedOffset int64, err error) {
	// The command's output waits meanwhile, so a trickle must not count as an answer.
	ctx, cancel := context.WithTimeoutCause(c.live, c.timing.Connect, stalled(c.timing.Connect))
	defer cancel()
	op := runproto.Operation{Kind: runproto.OperationRedraw, Terminal: &terminal}
	err = c.Exchange(ctx, op, c.timing.Connect, func(stream Watched) error {
		untrustedReply, err := stream.ReadReply()
		if err != nil {
			return err
		}
		untrustedOffset = untrustedReply.Offset
		untrustedOutput, err = io.ReadAll(io.LimitReader(stream, maxRedraw+1))
		if len(untrustedOutput) > maxRedraw {
			return violation("its screen is larger than %s", config.Size(maxRedraw))
		}
		return err
	})
	return untrustedOutput, untrustedOffset, err
}
