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
)

// Once the command has exited, its output is what a pipe and a stream can hold,
// and is there at once.
const (
	lastOutput     = 4 << 20
	lastOutputWait = 10 * time.Second
)

// acceptStreams serves the streams that the guest opens.
func (c *call) acceptStreams(ctx context.Context) {
	start := time.Now()
	var checkpoints, results, refusals atomic.Int64
	called := map[byte]*atomic.Bool{runproto.StreamGateway: {}, runproto.StreamVault: {}}
	for {
		stream, err := c.link.AcceptStream()
		if err != nil {
			return // listen reports a cut link
		}
		go func() {
			switch untrustedKind, err := mux.Kind(stream); {
			case err != nil:
				_ = stream.Reset()
			case untrustedKind == runproto.StreamCheckpoint:
				if checkpoints.Add(1) > 2+int64(time.Since(start)/c.Checkpoint) {
					c.end(violation("it sends checkpoints faster than it was asked to"))
				} else if err := c.receive(ctx, stream, true, &results); err != nil && refusals.Add(1) == 1 {
					c.Console.Say("a checkpoint was refused: %v", err)
				}
			case untrustedKind == runproto.StreamResult && results.Add(1) == 1:
				close(c.returning)
				_ = c.receive(ctx, stream, false, &results) // it ends the run itself
			case c.Serve != nil && called[untrustedKind] != nil && !called[untrustedKind].Swap(true):
				c.Serve(ctx, runproto.ServiceStreams[untrustedKind], stream)
			default:
				c.end(violation("it opened a stream that it may not (%q)", untrustedKind))
			}
		}()
	}
}

// receive stores one return. One that the guest aborts is no refusal: either a
// newer one follows, or an event that says what went wrong.
func (c *call) receive(ctx context.Context, stream *mux.Stream, checkpoint bool, results *atomic.Int64) error {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	if ctx.Err() != nil || checkpoint && results.Load() > 0 {
		return stream.Reset()
	}
	var untrustedWork io.Reader = stream
	if !checkpoint {
		meter := c.Console.Meter("bringing the work back", 0)
		defer meter.Stop()
		untrustedWork = io.TeeReader(stream, meter)
	}
	switch err := c.Receive(ctx, untrustedWork, checkpoint); {
	case err == nil:
		if !checkpoint {
			c.end(nil)
		}
		_ = stream.Close()
		return nil
	case mux.Aborted(err) || ctx.Err() != nil:
		_ = stream.Reset()
		if !checkpoint {
			time.AfterFunc(missedHeartbeats*runproto.Heartbeat, func() { c.end(errors.New("the guest broke off its result")) })
		}
		return nil
	default:
		if !checkpoint {
			c.end(fmt.Errorf("the result was refused: %w", err)) // ahead of the guest's complaint about the reset
		}
		_ = stream.Reset()
		return err
	}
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
