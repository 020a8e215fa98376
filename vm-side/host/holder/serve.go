package holder

import (
	"fmt"
	"net"
	"syscall"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/mux"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/host/store"
)

func (h *holder) serveClient(conn *net.UnixConn, r live.Request) {
	answer := live.Response{Timeout: time.Duration(h.plan.Settings.ConnectTimeout), Limits: h.plan.Limits()}
	var then func()
	var err error
	switch r.Kind {
	case live.RequestAttach:
		then = func() { h.console.serveAttach(conn, r.Terminal, h.run.Redraw) }
	case live.RequestFollow:
		then = func() { h.console.serveFollower(conn) }
	case live.RequestOperation:
		var stream *mux.Stream
		stream, err = h.run.Open(r.Operation)
		then = func() { relay.Join(conn, stream) }
	case live.RequestSnapshot:
		err = h.run.Snapshot()
	case live.RequestSync:
		answer.Files, err = h.run.Sync()
	case live.RequestForward:
		answer.Address, err = h.forward(r.Forward)
	case live.RequestStop:
		// A second signal would kill the command, and a third give up its work.
		h.stop.Do(func() { h.console.signal(syscall.SIGTERM) })
	default:
		err = fmt.Errorf("a run has no request %q", r.Kind)
	}
	answer.Error = live.NewError(err)
	_ = frame.Write(conn, answer) // what follows notices a client that has gone
	if then != nil && err == nil {
		then()
	}
}

func (h *holder) forward(forward ports.Forward) (string, error) {
	if err := h.run.AwaitStart(); err != nil {
		return "", err
	}
	return h.ports.Publish(forward, func(port store.Port) error {
		return h.run.Update(func(record *store.Record) { record.Published = append(record.Published, port) })
	})
}
