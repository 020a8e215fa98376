// Package client is the calling side of qubicle.Sign. It provides a socket for SSH_AUTH_SOCK, and
// the signing programs that git calls.
package client

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/split-ssh/vault"
)

// SocketName is the file name of the agent socket.
const SocketName = "agent.sock"

// Link is one call to a vault.
type Link struct {
	*mux.Session
	Keys []vault.Key

	notices     *mux.Stream
	noticesDone chan struct{}
}

// Open reads the vault's offer from a call that has been greeted, and then owns
// conn. The vault's reasons for refusing go to notice.
func Open(ctx context.Context, conn io.ReadWriteCloser, notice func(string)) (*Link, error) {
	keys, session, err := vault.SignService.Receive(ctx, conn)
	if err != nil {
		return nil, err
	}
	notices, err := mux.Open(ctx, session, vault.StreamNotices)
	if err != nil {
		session.Close()
		return nil, err
	}
	l := &Link{session, keys, notices, make(chan struct{})}
	go func() {
		defer close(l.noticesDone)
		for text := ""; frame.Read(notices, vault.MaxMessage, &text) == nil; {
			notice("the vault refused: " + untrusted.Text(text))
		}
	}()
	return l, nil
}

// Close waits briefly for the reasons of any refusals, and then ends the call.
func (l *Link) Close() error {
	if l.notices.SetDeadline(time.Now().Add(time.Second)) == nil && l.notices.CloseWrite() == nil {
		<-l.noticesDone
	}
	return l.Session.Close()
}

// Relay forwards one connection from the socket to the vault, and closes it. The first byte
// selects the kind of stream: it is zero in the agent protocol, but not from our signing programs.
func (l *Link) Relay(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	from := bufio.NewReader(conn)
	first, err := from.Peek(1)
	if err != nil {
		return nil // the client only tested that the socket accepts connections
	}
	kind := byte(vault.StreamAgent)
	if first[0] == vault.StreamObject {
		kind, _ = from.ReadByte()
	}
	stream, err := mux.Open(ctx, l.Session, kind)
	if err != nil {
		return errors.New("the call to the vault has ended; max_call sets its longest life")
	}
	defer stream.Reset() //nolint:errcheck // the stream may have ended already
	go func() {
		_, _ = io.Copy(stream, from)
		// An empty write fails once the client has closed both directions.
		if _, err := conn.Write(nil); err != nil {
			_ = stream.Reset()
		} else {
			_ = stream.CloseWrite()
		}
	}()
	_, _ = io.Copy(conn, stream) // the client notices a broken connection by itself
	return nil
}
