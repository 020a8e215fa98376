package runproto

import (
	"fmt"
	"io"

	"qubicle/internal/frame"
)

// A command's streams, signals and status share one connection as packets. A packet
// is a frame whose first byte is its kind.
const (
	// Towards the command:
	PacketStdin  = '0' // data, or nothing for the end of input
	PacketResize = 'w' // a TerminalSize
	PacketSignal = 's' // the number of a signal, in one byte
	PacketClose  = 'c' // PacketStdout or PacketStderr, which nobody reads any more

	// From the command:
	PacketStdout = '1'
	PacketStderr = '2'
	PacketAck    = 'a' // one PacketStdin has been written to the command
	PacketExit   = 'x' // an Exit; nothing follows
)

const (
	// MaxPacket bounds the data of a packet.
	MaxPacket = 32 << 10
	// StdinWindow is how many PacketStdin may await their PacketAck. Because of it, a
	// command that reads no input cannot hold up the signals behind that input.
	StdinWindow = 8
)

// Exit says how a command ended.
type Exit struct {
	Status  int    `json:"status"`
	Problem string `json:"problem,omitempty"`
	// Denied has the destinations that the gateway refused to a setup.
	Denied []string `json:"denied,omitempty"`
}

// WritePacket sends a packet in a single call to w.Write.
func WritePacket(w io.Writer, kind byte, data []byte) error {
	return frame.WriteBytes(w, append([]byte{kind}, data...))
}

// ReadPacket reads one packet.
func ReadPacket(r io.Reader) (untrustedKind byte, untrustedData []byte, err error) {
	untrustedPacket, err := frame.ReadBytes(r, 1+MaxPacket)
	if err != nil {
		return 0, nil, err
	}
	if len(untrustedPacket) == 0 {
		return 0, nil, fmt.Errorf("%w: an empty packet", frame.ErrMalformed)
	}
	return untrustedPacket[0], untrustedPacket[1:], nil
}
