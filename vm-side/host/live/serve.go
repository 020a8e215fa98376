package live

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/owner"
	"qubicle/vm-side/host/store"
)

// serveClients serves the control socket until it is closed.
func serveClients(listener net.Listener, serve func(*net.UnixConn, request)) {
	acceptEach(listener, func(conn net.Conn) {
		go func() {
			defer conn.Close()
			var r request
			if isOwnUser(conn.(*net.UnixConn)) && frame.Read(conn, runproto.MaxRequest, &r) == nil {
				serve(conn.(*net.UnixConn), r)
			}
		}()
	})
}

func acceptEach(listener net.Listener, serve func(net.Conn)) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // most likely we are out of descriptors
			time.Sleep(100 * time.Millisecond)
		default:
			serve(conn)
		}
	}
}

// isOwnUser backs up the permissions of the run's folder.
func isOwnUser(conn *net.UnixConn) bool {
	peer := owner.Peer(conn)
	return peer != nil && int(peer.Uid) == os.Getuid()
}

func (h *holder) serveClient(conn *net.UnixConn, r request) {
	answer := response{Timeout: time.Duration(h.runner.Profile.ConnectTimeout), Limits: h.runner.Limits()}
	var stream *mux.Stream
	var err error
	switch r.Kind {
	case requestAttach:
	case requestOperation:
		stream, err = h.runner.Open(r.Operation)
	case requestSnapshot:
		err = h.runner.Snapshot()
	case requestSync:
		answer.Files, err = h.runner.Sync()
	case requestForward:
		err = h.runner.CheckLive()
		if err == nil {
			answer.Address, err = h.ports.forward(r.Forward, func(port store.Port) error {
				return h.runner.Update(func(run *store.Run) { run.Published = append(run.Published, port) })
			})
		}
	case requestStop:
		// A second signal would kill the command, and a third give up its work.
		h.stop.Do(func() { h.console.signal(syscall.SIGTERM) })
	default:
		err = failure.Hint(fmt.Errorf("the qubicle that started this run does not know the request %q", r.Kind), "stop the run, and resume it")
	}
	if err != nil {
		answer.Problem = err.Error()
	}
	_ = frame.Write(conn, answer) // what follows notices a client that has gone
	switch {
	case stream != nil:
		relay.Join(conn, stream)
	case r.Kind == requestAttach:
		h.console.serveAttach(conn, r.Terminal, h.runner.Redraw)
	}
}
