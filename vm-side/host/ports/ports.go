// Package ports forwards ports of this machine's loopback to a run or a session.
package ports

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"qubicle/internal/accept"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/relay"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/owner"
	"qubicle/vm-side/host/store"
)

// maxConnections are forwarded at once. That leaves streams for the run's other operations.
const maxConnections = 96

// Forward asks for a port of the guest. Without Host, it gets an address of the run's own.
type Forward struct{ Host, Guest uint16 }

// Parse reads [HOSTPORT:]GUESTPORT.
func Parse(text string) (Forward, error) {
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

// Set has the ports that a run or a session publishes.
type Set struct {
	id string

	mu        sync.Mutex
	listeners map[Forward]net.Listener
	// ready is closed when dial is set.
	ready chan struct{}
	dial  func(port uint16) (relay.Conn, error)
	// connections has an entry for each forwarded connection.
	connections chan struct{}
}

// New returns the ports of the run with this ID. Connections wait until Serve is called.
func New(id string) *Set {
	return &Set{id: id, listeners: map[Forward]net.Listener{}, ready: make(chan struct{}), connections: make(chan struct{}, maxConnections)}
}

// Serve says how to reach the guest's ports.
func (p *Set) Serve(dial func(port uint16) (relay.Conn, error)) {
	p.dial = dial
	close(p.ready)
}

// Publish returns the address of a port. If the port is new, it has record store it.
func (p *Set) Publish(forward Forward, record func(store.Port) error) (address string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	listener, known := p.listeners[forward]
	switch {
	case known:
		return listener.Addr().String(), nil
	case forward.Host != 0:
		listener, err = owner.Listen(fmt.Sprintf("127.0.0.1:%d", forward.Host))
	default:
		listener, err = owner.Listen(fmt.Sprintf("%s:%d", ownAddress(p.id), forward.Guest))
		if err != nil { // the port is privileged, or a program here listens on it on every address
			listener, err = owner.Listen(ownAddress(p.id) + ":0")
		}
	}
	if errors.Is(err, owner.ErrUnknown) {
		return "", fmt.Errorf("cannot publish port %d: %w", forward.Guest, err)
	} else if err != nil {
		return "", failure.Hint(fmt.Errorf("cannot publish port %d: %w", forward.Guest, err), "choose another HOSTPORT, or leave it out")
	}
	p.listeners[forward] = listener
	go accept.Each(listener, maxConnections, func(conn net.Conn) { p.forward(conn, forward.Guest) })
	address = listener.Addr().String()
	return address, record(store.Port{Address: address, Guest: forward.Guest})
}

// Close stops listening.
func (p *Set) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, listener := range p.listeners {
		listener.Close()
	}
}

func (p *Set) forward(conn net.Conn, port uint16) {
	<-p.ready
	p.connections <- struct{}{}
	defer func() { <-p.connections }()
	stream, err := p.dial(port)
	if err != nil {
		relay.Abort(conn)
		return
	}
	relay.Join(conn.(relay.Conn), stream)
}

// Describe says where a port is published.
func Describe(port store.Port) string {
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
