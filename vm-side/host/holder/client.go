package holder

import (
	"net"
	"slices"
	"time"

	"qubicle/qrexec-services/packets"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/live"
)

// finishTimeout is how long a client that is being let go may take to read its last packets.
const finishTimeout = 2 * time.Second

// client is the holder's end of a client that is attached, or that follows the run. Its methods do nothing for a nil
// client. Packets leave in the order in which they were given.
type client struct {
	conn        *packets.Conn
	hasTerminal bool
	// wantsOutput is guarded by the console's ordering.
	wantsOutput bool

	queue chan packet
	// gone is closed when nothing more can be sent.
	gone chan struct{}
}

type packet struct {
	kind byte
	data []byte
	// sent, if not nil, is closed when the packet has been sent.
	sent chan struct{}
}

func newClient(conn net.Conn, hasTerminal bool) *client {
	c := &client{conn: &packets.Conn{ReadWriteCloser: conn}, hasTerminal: hasTerminal, queue: make(chan packet, 256), gone: make(chan struct{})}
	go func() {
		defer close(c.gone)
		for {
			p := <-c.queue
			if c.conn.Send(p.kind, p.data) != nil {
				return
			}
			if p.sent != nil {
				close(p.sent)
			}
		}
	}()
	return c
}

// post never waits. It drops the packet if the client has long stopped reading.
func (c *client) post(kind byte, data []byte) {
	if c == nil {
		return
	}
	select {
	case c.queue <- packet{kind: kind, data: data}:
	default:
	}
}

// write waits until data has been sent, or the client is gone.
func (c *client) write(kind byte, data []byte) {
	for chunk := range slices.Chunk(data, runproto.MaxPacket) {
		c.send(kind, chunk)
	}
}

func (c *client) send(kind byte, data []byte) {
	sent := make(chan struct{})
	select {
	case c.queue <- packet{kind, data, sent}:
	case <-c.gone:
	}
	select {
	case <-sent:
	case <-c.gone:
	}
}

// finish sends a last packet, and closes the connection.
func (c *client) finish(kind byte, data []byte, timeout time.Duration) {
	if c == nil {
		return
	}
	if timeout > 0 {
		defer time.AfterFunc(timeout, func() { c.conn.Close() }).Stop()
	}
	c.send(kind, data)
	c.close()
}

// close also ends the goroutine that sends, which fails on the packet that it is given.
func (c *client) close() {
	c.conn.Close()
	c.post(live.EventExited, nil)
}
