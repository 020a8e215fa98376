// Package owner asks the kernel who is at the other end of a connection. A port has no
// permissions, so that is how its TCP listeners on loopback answer only our own user.
package owner

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/relay"
)

// ErrUnknown means that this system cannot tell our own connections from those of others.
var ErrUnknown = errors.New("the user behind a connection cannot be told")

// Listen listens on an IPv4 address of loopback. Connections of other users, root among
// them, are reset before Accept would return them.
func Listen(address string) (net.Listener, error) {
	if err := checkDistinct(os.Geteuid()); err != nil {
		return nil, err
	}
	l, err := net.Listen("tcp4", address)
	if err != nil {
		return nil, err
	}
	// Fail now, if every connection would fail later.
	if _, err := findSocket(addrPort(l.Addr()), netip.AddrPortFrom(netip.IPv4Unspecified(), 0)); err != nil {
		l.Close()
		return nil, failure.Hint(fmt.Errorf("%w: sock_diag: %w", ErrUnknown, err), "load the kernel's module tcp_diag")
	}
	return listener{l}, nil
}

// checkDistinct refuses the ID that the kernel shows for every user who has none in our user namespace.
func checkDistinct(uid int) error {
	overflow, err := os.ReadFile("/proc/sys/kernel/overflowuid")
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnknown, err)
	}
	if strings.TrimSpace(string(overflow)) == strconv.Itoa(uid) {
		return failure.Hint(fmt.Errorf("%w: your user ID %d also stands for unknown users", ErrUnknown, uid), "run qubicle as another user")
	}
	return nil
}

type listener struct{ net.Listener }

func (l listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil || isFrom(conn.(*net.TCPConn), os.Geteuid()) {
			return conn, err
		}
		relay.Abort(conn)
	}
}

// isFrom reports whether a process still holds the other end of conn, and uid has made it.
func isFrom(conn *net.TCPConn, uid int) bool {
	client, err := findSocket(addrPort(conn.RemoteAddr()), addrPort(conn.LocalAddr()))
	// A socket that has been closed has no inode, and may claim to be root's. If the client
	// has reset the connection, the socket that was found is another with the same address.
	return err == nil && client.Inode != 0 && int(client.UID) == uid && isConnected(conn)
}

func isConnected(conn *net.TCPConn) (connected bool) {
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // it fails only without calling us
			_, err := unix.Getpeername(int(fd))
			connected = err == nil
		})
	}
	return connected
}

func addrPort(address net.Addr) netip.AddrPort { return address.(*net.TCPAddr).AddrPort() }
