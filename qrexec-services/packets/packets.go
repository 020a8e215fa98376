// Package packets carries a command's streams and signals as packets over one
// connection. Both sides of the trust boundary use it.
package packets

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"
	"syscall"

	"qubicle/qrexec-services/runproto"
)

// Conn sends packets from any number of goroutines.
type Conn struct {
	io.ReadWriteCloser
	sending sync.Mutex
}

// Send sends one packet.
func (c *Conn) Send(kind byte, data []byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return runproto.WritePacket(c, kind, data)
}

// SendJSON sends a packet that holds value.
func (c *Conn) SendJSON(kind byte, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.Send(kind, data)
}

// Writer returns a writer that sends packets of this kind.
func (c *Conn) Writer(kind byte) io.Writer {
	return packetWriter(func(data []byte) error { return c.Send(kind, data) })
}

// packetWriter is called with each part of a write that fits into a packet.
type packetWriter func(data []byte) error

func (send packetWriter) Write(data []byte) (int, error) {
	for chunk := range slices.Chunk(data, runproto.MaxPacket) {
		if err := send(chunk); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// Input is what receives the packets that travel towards a command.
type Input struct {
	Stdin  io.WriteCloser
	Resize func(runproto.TerminalSize)
	Signal func(syscall.Signal)
	// CloseOutput gets runproto.PacketStdout or runproto.PacketStderr.
	CloseOutput func(kind byte)
	// Other, if set, gets the kinds that this package does not know.
	Other func(kind byte)
}

// ServeInput hands packets to in until the connection ends.
func (c *Conn) ServeInput(in Input) error {
	stdin := make(chan []byte, runproto.StdinWindow)
	defer close(stdin)
	go func() {
		for data := range stdin {
			if len(data) == 0 {
				in.Stdin.Close()
			} else if _, err := in.Stdin.Write(data); err == nil {
				_ = c.Send(runproto.PacketAck, nil) // the read below reports a cut connection
			}
		}
	}()
	for {
		kind, data, err := runproto.ReadPacket(c)
		if err != nil {
			return err
		}
		var size runproto.TerminalSize
		switch {
		case kind == runproto.PacketStdin:
			select {
			case stdin <- data:
			default:
				return errors.New("more input came than was acknowledged")
			}
		case kind == runproto.PacketResize && json.Unmarshal(data, &size) == nil:
			in.Resize(size)
		case kind == runproto.PacketSignal && len(data) == 1:
			in.Signal(syscall.Signal(data[0]))
		case kind == runproto.PacketClose && len(data) == 1:
			in.CloseOutput(data[0])
		case in.Other != nil:
			in.Other(kind)
		}
	}
}

// Stdin sends a command's input, no faster than the command reads it.
type Stdin struct {
	conn *Conn
	// unacknowledged has an entry for each packet that is on its way.
	unacknowledged chan struct{}
}

// NewStdin returns the input of the command at the other end. The caller passes each
// runproto.PacketAck on to Acknowledge.
func (c *Conn) NewStdin() *Stdin { return &Stdin{c, make(chan struct{}, runproto.StdinWindow)} }

func (s *Stdin) Write(data []byte) (int, error) { return packetWriter(s.send).Write(data) }

// Close ends the input.
func (s *Stdin) Close() error { return s.send(nil) }

func (s *Stdin) send(data []byte) error {
	s.unacknowledged <- struct{}{}
	return s.conn.Send(runproto.PacketStdin, data)
}

// Acknowledge makes room for another packet. It reports whether one was on its way.
func (s *Stdin) Acknowledge() bool {
	select {
	case <-s.unacknowledged:
		return true
	default:
		return false
	}
}
