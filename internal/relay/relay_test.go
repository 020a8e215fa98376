package relay

import (
	"bytes"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
)

// fakeConn reads from a fixed source and records how it was ended.
type fakeConn struct {
	io.Reader
	written                   bytes.Buffer
	halfClosed, reset, closed atomic.Bool
}

func (c *fakeConn) Write(p []byte) (int, error) { return c.written.Write(p) }
func (c *fakeConn) CloseWrite() error           { c.halfClosed.Store(true); return nil }
func (c *fakeConn) Reset() error                { c.reset.Store(true); return nil }
func (c *fakeConn) Close() error                { c.closed.Store(true); return nil }

func TestJoin(t *testing.T) {
	for _, end := range []error{io.EOF, io.ErrUnexpectedEOF} {
		a := &fakeConn{Reader: io.MultiReader(strings.NewReader("request"), iotest.ErrReader(end))}
		b := &fakeConn{Reader: strings.NewReader("reply")}
		fromA, fromB := Join(a, b)
		if fromA != 7 || fromB != 5 || b.written.String() != "request" || a.written.String() != "reply" {
			t.Errorf("%v: copied %d, %q and %d, %q", end, fromA, &b.written, fromB, &a.written)
		}
		if clean := end == io.EOF; b.halfClosed.Load() != clean || b.reset.Load() == clean {
			t.Errorf("%v: half-closed is %t, and reset is %t", end, b.halfClosed.Load(), b.reset.Load())
		}
		if !a.closed.Load() || !b.closed.Load() {
			t.Errorf("%v: a connection was left open", end)
		}
	}
}

func TestOnce(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	listener := Once(ours)
	conn, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
	if _, err := listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
}
