// Package relay copies data between two connections, and passes on half-closes and errors.
package relay

import (
	"io"
	"log"
	"net"
	"sync"
	"time"
)

// Conn is a connection that can end one direction.
type Conn interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies both ways until both directions have ended, closes a and b, and returns the number
// of bytes read from each. EOF on one side becomes a half-close of the other. An error aborts
// both, so that a broken connection never looks like a complete one.
func Join(a, b Conn) (fromA, fromB int64) { return JoinUntilIdle(a, b, 0, nil) }

// JoinUntilIdle is like Join, but if no byte moves either way for idle, it calls
// onIdle from another goroutine and then aborts both. An idle of zero is no limit.
func JoinUntilIdle(a, b Conn, idle time.Duration, onIdle func()) (fromA, fromB int64) {
	abort := sync.OnceFunc(func() {
		Abort(a)
		Abort(b)
	})
	resetIdle := func() {}
	if idle > 0 {
		timer := time.AfterFunc(idle, func() {
			onIdle()
			abort()
		})
		defer timer.Stop()
		resetIdle = func() { timer.Reset(idle) }
	}
	copyOneWay := func(to, from Conn) (total int64) {
		for buffer := make([]byte, 120<<10); ; { // one frame of the mux
			n, err := from.Read(buffer)
			resetIdle()
			if n > 0 {
				if _, err := to.Write(buffer[:n]); err != nil {
					// The peer has stopped reading, but data from it may still be in transit, such as an error
					// message. Give the other direction time to deliver that.
					time.AfterFunc(linger, abort)
					return total
				}
				total += int64(n)
			}
			if err == io.EOF {
				_ = to.CloseWrite()
				return total
			} else if err != nil {
				abort()
				return total
			}
		}
	}
	var other sync.WaitGroup
	other.Go(func() { fromA = copyOneWay(b, a) })
	fromB = copyOneWay(a, b)
	other.Wait()
	a.Close()
	b.Close()
	return fromA, fromB
}

// linger is how long one direction gets to finish after the other has failed.
const linger = time.Second

// Abort closes a connection so that its peer sees an error.
func Abort(conn io.Closer) {
	switch c := conn.(type) {
	case interface{ Reset() error }:
		_ = c.Reset()
	case interface{ SetLinger(int) error }:
		_ = c.SetLinger(0)
	}
	conn.Close()
}

// Once is a listener that yields conn, and then waits until that is closed.
func Once(conn net.Conn) net.Listener {
	l := &once{conns: make(chan net.Conn, 1), addr: conn.LocalAddr()}
	l.conns <- &notifying{conn, sync.OnceFunc(func() { close(l.conns) })}
	return l
}

type once struct {
	conns chan net.Conn
	addr  net.Addr
}

func (l *once) Addr() net.Addr { return l.addr }
func (l *once) Close() error   { return nil }

func (l *once) Accept() (net.Conn, error) {
	if conn, ok := <-l.conns; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

type notifying struct {
	net.Conn
	closed func()
}

func (n *notifying) Close() error {
	defer n.closed()
	return n.Conn.Close()
}

// Quiet discards the log of an HTTP server, which would otherwise reach the caller through stderr.
var Quiet = log.New(io.Discard, "", 0)
