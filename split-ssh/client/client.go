// Package client is the near side of qubicle.Sign: a socket for SSH_AUTH_SOCK,
// and the signing programs that git calls.
package client

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/split-ssh/vault"
)

// SocketName is the socket's name in whichever folder it is served.
const SocketName = "agent.sock"

// Link is one call to a vault.
type Link struct {
	*mux.Session
	Keys []vault.Key

	notices *mux.Stream
	heard   chan struct{}
}

// Open reads the vault's offer from a call that has been greeted, and then owns
// conn. The vault's reasons for refusing go to notice.
func Open(ctx context.Context, conn io.ReadWriteCloser, notice func(string)) (*Link, error) {
	received, err := vault.SignService.Receive(ctx, conn)
	if err != nil {
		return nil, err
	}
	keys, session := received.Offer, received.Session
	hasOpenPGP := slices.ContainsFunc(keys, func(key vault.Key) bool { return !key.Fingerprint.IsSSH() })
	if hasOpenPGP && !slices.Contains(received.Features, vault.FeatureExactSubkey) {
		notice("the vault may sign with another subkey than its rule names; update qubicle-vault in its template")
	}
	notices, err := mux.Open(ctx, session, vault.StreamNotices)
	if err != nil {
		session.Close()
		return nil, err
	}
	l := &Link{session, keys, notices, make(chan struct{})}
	go func() {
		defer close(l.heard)
		for text := ""; frame.Read(notices, vault.MaxMessage, &text) == nil; {
			notice("the vault refused: " + untrusted.Text(text))
		}
	}()
	return l, nil
}

// Close ends the call, once the vault has said why it refused what it did.
func (l *Link) Close() error {
	if l.notices.SetDeadline(time.Now().Add(time.Second)) == nil && l.notices.CloseWrite() == nil {
		<-l.heard
	}
	return l.Session.Close()
}

// Relay carries one connection to the socket over the link, and closes it. The
// agent protocol starts with a zero byte, and our signing programs do not.
func (l *Link) Relay(ctx context.Context, conn net.Conn) error {
	defer conn.Close()
	from := bufio.NewReader(conn)
	first, err := from.Peek(1)
	if err != nil {
		return nil // it only wanted to see that we are here
	}
	kind := byte(vault.StreamAgent)
	if first[0] == vault.StreamObject {
		kind, _ = from.ReadByte()
	}
	stream, err := mux.Open(ctx, l.Session, kind)
	if err != nil {
		return errors.New("the call to the vault has ended; max_call sets its longest life")
	}
	defer stream.Reset() //nolint:errcheck // whatever is left of it
	go func() {
		_, _ = io.Copy(stream, from)
		// A write of nothing fails once the client has closed both directions.
		if _, err := conn.Write(nil); err != nil {
			_ = stream.Reset()
		} else {
			_ = stream.CloseWrite()
		}
	}()
	_, _ = io.Copy(conn, stream) // the client sees a cut for itself
	return nil
}
