package call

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
func (m *machine) acceptStreams(ctx context.Context) {
	for {
		stream, err := m.link.AcceptStream()
		if err != nil {
			return // listen reports a cut link
		}
		go func() {
			switch untrustedKind, err := mux.Kind(stream); {
			case err != nil:
				_ = stream.Reset()
			case untrustedKind == runproto.StreamResult && m.mayOfferResult.Swap(false):
				m.receiveResult(ctx, stream)
			case m.Serve == nil || !m.Serve(ctx, untrustedKind, stream):
				m.fail(violation("it opened a stream that it may not (%q)", untrustedKind))
			}
		}()
	}
}

// receiveResult stores the result. One that the guest aborts is no refusal, because an event
// should follow that says what went wrong.
func (m *machine) receiveResult(ctx context.Context, stream *mux.Stream) {
	reach := func(w work) {
		m.do(func() error {
			m.work = w
			m.setDeadline()
			return nil
		})
	}
	reach(arriving)
	meter := terminal.StartMeter(m.console.Progress, "bringing the work back", 0)
	err := m.Receive(ctx, io.TeeReader(stream, meter))
	meter.Stop()
	switch {
	case err == nil:
		reach(stored)
		_ = stream.Close()
		return
	case errors.Is(err, ErrUnstored) && m.Unstored != nil:
		_ = stream.Reset()
		m.do(func() error {
			m.work, m.retry = unstored, time.After(resendInterval)
			m.setDeadline()
			m.Unstored(err)
			return nil
		})
	case mux.Aborted(err) || ctx.Err() != nil:
		time.AfterFunc(missedHeartbeats*runproto.Heartbeat, func() { m.fail(errors.New("the guest broke off its result")) })
	default:
		m.fail(fmt.Errorf("the result was refused: %w", err)) // ahead of the guest's complaint about the reset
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
