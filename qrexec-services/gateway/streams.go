package gateway

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
)

// checkUpgrade allows a WebSocket where the rules allow writing as well as reading. The gateway
// could not check what is said to a model on one, so those clients fall back to plain requests.
func (x *exchange) checkUpgrade() error {
	r, a := x.request, x.api
	switch {
	case !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || r.Method != http.MethodGet || r.ContentLength != 0 || a.format != "" || a.repo != nil || a.pulls != nil:
		const text = "the gateway forwards only plain HTTP here"
		return response{errors.New(text), http.StatusUpgradeRequired, "text/plain; charset=utf-8", []byte("qubicle: " + text + "\n")}
	case !a.allows(http.MethodGet, x.path):
		return a.refusal(http.MethodGet, x.path)
	case !a.allows(http.MethodPost, x.path):
		return fmt.Errorf("a WebSocket can write, so it needs POST as well as GET: %w", a.refusal(http.MethodPost, x.path))
	}
	return x.checkModelCall()
}

// upgraded is the upstream's end of a WebSocket.
type upgraded struct {
	io.ReadCloser
	to    io.Writer
	wrote func(n int)
}

func (u upgraded) Write(p []byte) (int, error) {
	n, err := u.to.Write(p)
	u.wrote(n)
	return n, err
}

func isGRPC(header http.Header) bool {
	kind := header.Get("Content-Type")
	return kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+")
}

// messages reads a stream of messages that each start with their length, and never past the end of
// one. The masker holds nothing back there, since the guest may have to answer before more comes.
type messages struct {
	from *bufio.Reader
	// size peeks at the next message's header, and returns the size of all of it.
	size func(*bufio.Reader) (int64, error)
	left int64
}

func (m *messages) Read(p []byte) (n int, err error) {
	if m.left == 0 {
		m.left, err = m.size(m.from)
	}
	if err == nil {
		n, err = m.from.Read(p[:min(int64(len(p)), m.left)])
		m.left -= int64(n)
	}
	return n, err
}

var errCompressed = errors.New("it has sent a message in which the key cannot be masked")

func grpcSize(from *bufio.Reader) (int64, error) {
	header, err := from.Peek(5)
	if err != nil {
		return 0, err
	} else if header[0] != 0 {
		return 0, errCompressed
	}
	return 5 + int64(binary.BigEndian.Uint32(header[1:])), nil
}

func webSocketSize(from *bufio.Reader) (int64, error) {
	const extensionBits, maskBit = 0x70, 0x80
	header, err := from.Peek(2)
	if err != nil {
		return 0, err
	} else if header[0]&extensionBits != 0 || header[1]&maskBit != 0 {
		return 0, errCompressed
	}
	size, more := int64(header[1]), map[byte]int{126: 2, 127: 8}[header[1]]
	header, err = from.Peek(2 + more)
	if err == nil && more > 0 {
		size = int64(binary.BigEndian.Uint64(append(make([]byte, 8-more), header[2:]...)) & (1<<62 - 1))
	}
	return int64(2+more) + size, err
}
