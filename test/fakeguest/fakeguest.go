// Package fakeguest is the guest's end of qubicle.Run in memory, for unit tests of the caller.
package fakeguest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/terminal"
)

// Guest has accepted the caller's streams and read its request.
type Guest struct {
	runproto.Streams
	runproto.Request
	Link *mux.Session
}

// Start returns the caller's end of a call, on which script plays the guest.
func Start(script func(*Guest)) net.Conn {
	ours, theirs := net.Pipe()
	go func() {
		g := &Guest{}
		g.Link, _ = mux.Service(theirs) // its settings are valid
		err := g.Each(func(byte) (*mux.Stream, error) {
			stream, err := g.Link.AcceptStream()
			if err == nil {
				_, err = mux.Kind(stream)
			}
			return stream, err
		})
		if err == nil && frame.Read(g.Control, runproto.MaxRequest, &g.Request) == nil {
			script(g)
		}
	}()
	return ours
}

// Send sends an event of each kind, with no other field.
func (g *Guest) Send(kinds ...string) {
	for _, kind := range kinds {
		g.Event(runproto.Event{Kind: kind})
	}
}

// Event sends one event, unless the caller has gone.
func (g *Guest) Event(event runproto.Event) { _ = frame.Write(g.Control, event) }

// Exit ends the command's output, and reports its status.
func (g *Guest) Exit(status int) {
	_, _ = g.Stdout.CloseWrite(), g.Stderr.CloseWrite()
	g.Event(runproto.Event{Kind: runproto.EventExited, Status: status})
}

// Open opens a stream, and sends all of content on it.
func (g *Guest) Open(kind byte, content []byte) {
	if stream, err := mux.Open(context.Background(), g.Link, kind); err == nil {
		_, _ = stream.Write(content)
		_ = stream.CloseWrite()
	}
}

// Beat sends heartbeats until the caller has gone.
func (g *Guest) Beat() {
	for !g.Link.IsClosed() {
		g.Send(runproto.EventAlive)
		time.Sleep(runproto.Heartbeat)
	}
}

// AwaitStop returns the signal of the next message that has one, or 0.
func (g *Guest) AwaitStop() syscall.Signal {
	for {
		var message runproto.ControlMessage
		if frame.Read(g.Control, runproto.MaxEvent, &message) != nil || message.Stop != 0 {
			return message.Stop
		}
	}
}

// Console is a call.Console that keeps our messages, and discards the command's output.
type Console struct {
	mu   sync.Mutex
	said strings.Builder
}

// Say implements call.Console.
func (c *Console) Say(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintf(&c.said, format+"\n", args...)
}

// Said returns all messages, one on each line.
func (c *Console) Said() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.said.String()
}

// Progress implements call.Console.
func (*Console) Progress(string) {}

// Attach implements call.Console.
func (*Console) Attach(terminal.Peer) error { return nil }

// Drain implements call.Console.
func (*Console) Drain() error { return nil }

// Close implements call.Console.
func (*Console) Close() {}
