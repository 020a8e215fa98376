// Package mux carries many streams over one call, since qrexec calls are slow to
// set up and fail in bursts.
package mux

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// Together these bound what a peer can make us buffer, at 32 MiB.
const (
	MaxStreams   = 128
	streamWindow = 256 << 10
)

// forever disables yamux's timers, because a paused qube must not count as a failure.
const forever = 100 * 365 * 24 * time.Hour

// Session is one call. If its connection breaks, every open stream gets an error, never EOF.
type Session = yamux.Session

// Stream is one stream of a Session. End it with CloseWrite; abort it with Reset.
type Stream = yamux.Stream

// Caller starts the caller's side of a Session, which then owns conn.
func Caller(conn io.ReadWriteCloser) (*Session, error) {
	return yamux.Client(netConn{conn}, settings(), nil)
}

// Service starts the service's side of a Session, which then owns conn.
func Service(conn io.ReadWriteCloser) (*Session, error) {
	return yamux.Server(netConn{conn}, settings(), nil)
}

func settings() *yamux.Config {
	c := yamux.DefaultConfig()
	c.EnableKeepAlive = false
	c.MeasureRTTInterval = forever
	c.ConnectionWriteTimeout = forever
	c.AcceptBacklog = MaxStreams
	c.MaxIncomingStreams = MaxStreams
	c.InitialStreamWindowSize = streamWindow
	c.MaxStreamWindowSize = streamWindow
	c.ReadBufSize, c.MaxMessageSize = 32<<10, streamWindow/2
	c.LogOutput = io.Discard // a service's stderr goes to its caller
	return c
}

// netConn gives yamux the interface that it asks for.
type netConn struct{ io.ReadWriteCloser }

func (netConn) LocalAddr() net.Addr              { return &net.UnixAddr{} }
func (netConn) RemoteAddr() net.Addr             { return &net.UnixAddr{} }
func (netConn) SetDeadline(time.Time) error      { return errors.ErrUnsupported }
func (netConn) SetReadDeadline(time.Time) error  { return errors.ErrUnsupported }
func (netConn) SetWriteDeadline(time.Time) error { return nil }

// Open opens a stream and sends one byte that identifies its kind.
func Open(ctx context.Context, session *Session, kind byte) (*Stream, error) {
	stream, err := session.OpenStream(ctx)
	if err == nil {
		_, err = stream.Write([]byte{kind})
	}
	return stream, err
}

// Kind reads the byte that Open sent.
func Kind(stream *Stream) (untrustedKind byte, err error) {
	var b [1]byte
	_, err = io.ReadFull(stream, b[:])
	return b[0], err
}

// Aborted reports whether err comes from a stream that was reset or a connection that broke.
func Aborted(err error) bool { return errors.Is(err, yamux.ErrStreamReset) }

// Serve calls serve for each stream until the session closes. It then calls cancel and waits for
// the handlers, so that each can write its log record or withdraw its prompt.
func Serve(session *Session, cancel func(), serve func(*Stream)) {
	var serving sync.WaitGroup
	go func() {
		<-session.CloseChan()
		cancel()
	}()
	// yamux stops counting a stream once it is reset, so we count the running handlers ourselves.
	slots := make(chan struct{}, MaxStreams)
	for {
		slots <- struct{}{}
		stream, err := session.AcceptStream()
		if err != nil {
			session.Close()
			serving.Wait()
			return
		}
		serving.Go(func() {
			defer func() { <-slots }()
			serve(stream)
		})
	}
}
