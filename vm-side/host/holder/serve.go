package holder

import (
	"context"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/mux"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/host/store"
)

func (h *holder) serveClient(conn *net.UnixConn, r live.Request) {
	var then func()
	live.Answer(conn, func() (answer live.Response) {
		answer, then = h.answer(conn, r)
		return answer
	})
	if then != nil {
		then()
	}
}

// answer also returns what is to follow the response, if anything.
func (h *holder) answer(conn *net.UnixConn, r live.Request) (answer live.Response, then func()) {
	answer = live.Response{Timeout: time.Duration(h.plan.Settings.ConnectTimeout), Limits: h.plan.Limits()}
	var err error
	if h.spec.ForEditor && (r.Kind == live.RequestAttach || r.Kind == live.RequestSend) {
		return live.Response{Error: live.NewError(failure.Hint(errors.New("an editor is talking to this run's agent"), "write to it there"))}, nil
	}
	switch r.Kind {
	case live.RequestAttach:
		then = func() { h.console.serveAttach(conn, r.Terminal) }
	case live.RequestFollow:
		then = func() { h.console.serveFollower(conn) }
	case live.RequestOperation:
		var stream *mux.Stream
		stream, err = h.run.Open(r.Operation)
		then = func() { relay.Join(conn, stream) }
	case live.RequestSnapshot:
		h.run.Resend()
		err = h.run.Snapshot()
	case live.RequestSync:
		answer.Synced, err = h.run.Sync(r.Markers)
	case live.RequestForward:
		answer.Address, err = h.forward(r.Forward)
	case live.RequestSend:
		answer.Queued, err = h.send(r.Text)
	case live.RequestAllow:
		err = context.Cause(h.run.Live())
		if err == nil {
			err = h.run.Allow(r.Text)
		}
	case live.RequestStop:
		h.stopped.Store(true)
		h.run.Resend()
		// A second signal would kill the command, and a third give up its work.
		h.stop.Do(func() { h.console.signal(syscall.SIGTERM) })
	case live.RequestAbandon:
		if !h.run.Abandon() {
			err = errors.New("its command is still running")
		}
	default:
		err = fmt.Errorf("a run has no request %q", r.Kind)
	}
	if err != nil {
		return live.Response{Error: live.NewError(err)}, nil
	}
	return answer, then
}

func (h *holder) forward(forward ports.Forward) (string, error) {
	if err := h.run.AwaitStart(); err != nil {
		return "", err
	}
	return h.ports.Publish(forward, func(port store.Port) error {
		return h.run.Update(func(record *store.Record) { record.Published = append(record.Published, port) })
	})
}
