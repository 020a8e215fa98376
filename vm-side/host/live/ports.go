package live

import (
	"encoding/hex"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/relay"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/store"
)

// maxConnections are forwarded at once. That leaves streams for the run's other operations.
const maxConnections = 96

// Forward asks for a port of the guest. Without Host, it gets an address of the run's own.
type Forward struct{ Host, Guest uint16 }

// ParseForward reads [HOSTPORT:]GUESTPORT.
func ParseForward(text string) (Forward, error) {
	var ports []uint16
	parts := strings.Split(text, ":")
	for _, part := range parts {
		if port, err := strconv.ParseUint(part, 10, 16); err == nil && port > 0 {
			ports = append(ports, uint16(port))
		}
	}
	switch {
	case len(ports) != len(parts) || len(ports) > 2:
		return Forward{}, failure.Hint(fmt.Errorf("%q is not [HOSTPORT:]GUESTPORT", text),
			"write it like 3000 or 8080:3000; ports are published on loopback only")
	case len(ports) == 1:
		return Forward{Guest: ports[0]}, nil
	}
	return Forward{ports[0], ports[1]}, nil
}

// ownAddress returns a loopback address that depends on the run. Browsers share
// cookies between all ports of one address, so a run's page does not get 127.0.0.1.
func ownAddress(id string) string {
	b, _ := hex.DecodeString(id)
	return fmt.Sprintf("127.%d.%d.%d", 1+b[0]%254, b[1], 1+b[2]%254)
}

// listen reports whether the port is new.
func (h *holder) listen(forward Forward) (port store.Port, isNew bool, err error) {
	h.forwarding.Lock()
	defer h.forwarding.Unlock()
	listener, known := h.ports[forward]
	switch {
	case known:
	case forward.Host != 0:
		listener, err = net.Listen("tcp4", fmt.Sprintf("127.0.0.1:%d", forward.Host))
	default:
		listener, err = net.Listen("tcp4", fmt.Sprintf("%s:%d", ownAddress(h.id), forward.Guest))
		if err != nil { // the port is privileged, or a program here listens on it on every address
			listener, err = net.Listen("tcp4", ownAddress(h.id)+":0")
		}
	}
	if err != nil {
		return port, false, failure.Hint(fmt.Errorf("cannot publish port %d: %w", forward.Guest, err), "choose another HOSTPORT, or leave it out")
	}
	h.ports[forward] = listener
	return store.Port{Address: listener.Addr().String(), Guest: forward.Guest}, !known, nil
}

// forward publishes another port of a live run, and returns its address.
func (h *holder) forward(forward Forward) (string, error) {
	if err := h.runner.CheckLive(); err != nil {
		return "", err
	}
	port, isNew, err := h.listen(forward)
	if !isNew {
		return port.Address, err
	}
	h.forwarding.Lock()
	go h.servePort(forward, h.ports[forward])
	h.forwarding.Unlock()
	return port.Address, h.runner.Update(func(run *store.Run) { run.Published = append(run.Published, port) })
}

func (h *holder) servePort(forward Forward, listener net.Listener) {
	acceptEach(listener, func(conn net.Conn) {
		h.connections <- struct{}{}
		go func() {
			defer func() { <-h.connections }()
			stream, err := h.runner.Dial(forward.Guest)
			if err != nil {
				relay.Abort(conn)
				return
			}
			relay.Join(conn.(relay.Conn), stream)
		}()
	})
}

// DescribePort says where a port is published.
func DescribePort(port store.Port) string {
	return fmt.Sprintf("port %d of the run is at http://%s/", port.Guest, port.Address) + firstUseWarning()
}

// firstUseWarning returns the warning if this user has not had it yet.
func firstUseWarning() string {
	shown := filepath.Join(xdg.State(), "published")
	if fsutil.Exists(shown) {
		return ""
	}
	_ = fsutil.Touch(shown) // without it, the warning comes again
	return "\nwarning: the agent writes what that port serves. A page that you open in a browser has that browser's network," +
		"\nwhich the gateway does not restrict. This warning is shown once."
}
