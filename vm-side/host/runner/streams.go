package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/terminal"
)

// Once the command has exited, its output is what a pipe and a stream can hold,
// and is there at once.
const (
	lastOutput     = 4 << 20
	lastOutputWait = 10 * time.Second
)

// acceptStreams serves the streams that the guest opens.
func (c *call) acceptStreams(ctx context.Context) {
	var results atomic.Int64
	for {
		stream, err := c.link.AcceptStream()
		if err != nil {
			return // listen reports a cut link
		}
		go func() {
			switch untrustedKind, err := mux.Kind(stream); {
			case err != nil:
				_ = stream.Reset()
			case untrustedKind == runproto.StreamResult && results.Add(1) == 1:
				close(c.returning)
				c.receiveResult(ctx, stream)
			case c.Serve != nil && c.Serve(ctx, untrustedKind, stream):
			default:
				c.end(violation("it opened a stream that it may not (%q)", untrustedKind))
			}
		}()
	}
}

// receiveResult stores the result, and ends the run. One that the guest aborts is no
// refusal, because an event should follow that says what went wrong.
func (c *call) receiveResult(ctx context.Context, stream *mux.Stream) {
	meter := terminal.StartMeter(c.Console.Progress, "bringing the work back", 0)
	err := c.withStore(func() error { return c.Receive(ctx, io.TeeReader(stream, meter), false) })
	meter.Stop()
	switch {
	case err == nil:
		c.end(nil)
		_ = stream.Close()
		return
	case mux.Aborted(err) || ctx.Err() != nil:
		time.AfterFunc(missedHeartbeats*runproto.Heartbeat, func() { c.end(errors.New("the guest broke off its result")) })
	default:
		c.end(fmt.Errorf("the result was refused: %w", err)) // ahead of the guest's complaint about the reset
	}
	_ = stream.Reset()
}

// input is the command's stdin.
type input struct{ *mux.Stream }

func (i input) Close() error { return i.CloseWrite() }

// output is the command's stdout or stderr.
type output struct {
	stream  *mux.Stream
	limited atomic.Bool
	read    int64 // since limit
}

// limit keeps a guest from holding the run open with output after the end.
func (o *output) limit() {
	o.limited.Store(true)
	_ = o.stream.SetReadDeadline(time.Now().Add(lastOutputWait))
}

func (o *output) Read(p []byte) (int, error) {
	if !o.limited.Load() {
		return o.stream.Read(p)
	}
	if o.read > lastOutput {
		return 0, io.EOF
	}
	o.limit()
	n, err := o.stream.Read(p)
	o.read += max(int64(n), 4<<10) // a trickle runs out too
	return n, err
}

func (o *output) Close() error { return o.stream.Reset() }
