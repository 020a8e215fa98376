package live

import (
	"net"
	"os"
	"time"

	"qubicle/internal/accept"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/owner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/socket"
)

// FirstClient returns the connection of the process that has started this holder, and reads its spec.
func FirstClient(spec any) (net.Conn, error) {
	file := os.NewFile(3, "client")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn, frame.Read(conn, runproto.MaxRequest, spec)
}

// Listen makes a run's socket. The end of the run removes it.
func Listen(run *store.Live) (net.Listener, error) {
	listener, err := socket.At(run.Socket(), net.Listen)
	if err == nil {
		listener.(*net.UnixListener).SetUnlinkOnClose(false)
	}
	return listener, err
}

// Serve serves each client of the socket, until that is closed.
func Serve(listener net.Listener, serve func(*net.UnixConn, Request)) {
	accept.Each(listener, maxClients, func(conn net.Conn) {
		defer conn.Close()
		var r Request
		// This backs up the permissions of the run's folder.
		peer := owner.Peer(conn.(*net.UnixConn))
		if peer != nil && int(peer.Uid) == os.Getuid() && frame.Read(conn, runproto.MaxRequest, &r) == nil {
			serve(conn.(*net.UnixConn), r)
		}
	})
}

// maxClients are served at once, and any more wait.
const maxClients = 4096

// Answer sends the response that work returns, and signs of life until then.
func Answer(conn net.Conn, work func() Response) {
	answered := make(chan Response, 1)
	go func() { answered <- work() }()
	for {
		select {
		case answer := <-answered:
			_ = frame.Write(conn, answer) // what follows notices a client that has gone
			return
		case <-time.After(runproto.Heartbeat):
			_ = frame.Write(conn, Response{Working: true})
		}
	}
}
