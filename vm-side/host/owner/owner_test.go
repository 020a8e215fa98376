package owner

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"qubicle/internal/relay"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// connect returns both ends of a new connection to l, whose client is a socket of that family.
func connect(t *testing.T, l net.Listener, family int) (client, server *net.TCPConn) {
	to := addrPort(l.Addr())
	var address unix.Sockaddr = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	if family == unix.AF_INET6 {
		address = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	}
	fd := must(unix.Socket(family, unix.SOCK_STREAM, 0))
	file := os.NewFile(uintptr(fd), "client")
	defer file.Close()
	if err := unix.Connect(fd, address); err != nil {
		t.Fatal(err)
	}
	client, server = must(net.FileConn(file)).(*net.TCPConn), must(l.Accept()).(*net.TCPConn)
	t.Cleanup(func() {
		client.Close()
		server.Close()
	})
	return client, server
}

func TestWhoseAConnectionIs(t *testing.T) {
	l := must(net.Listen("tcp4", "127.1.2.3:0"))
	defer l.Close()
	for name, c := range map[string]struct {
		family int
		then   func(client *net.TCPConn)
		isOurs bool
	}{
		"open":        {unix.AF_INET, func(*net.TCPConn) {}, true},
		"IPv4-mapped": {unix.AF_INET6, func(*net.TCPConn) {}, true},
		"half closed": {unix.AF_INET, func(client *net.TCPConn) { _ = client.CloseWrite() }, true},
		"closed":      {unix.AF_INET, func(client *net.TCPConn) { client.Close() }, false},
		"reset":       {unix.AF_INET, func(client *net.TCPConn) { relay.Abort(client) }, false},
		"reset, and its address used again": {unix.AF_INET, func(client *net.TCPConn) {
			relay.Abort(client)
			again := must(net.DialTCP("tcp4", client.LocalAddr().(*net.TCPAddr), l.Addr().(*net.TCPAddr)))
			accepted := must(l.Accept())
			t.Cleanup(func() {
				again.Close()
				accepted.Close()
			})
		}, false},
	} {
		client, server := connect(t, l, c.family)
		c.then(client)
		for _, uid := range []int{0, os.Geteuid(), os.Geteuid() + 1} {
			if got := isFrom(server, uid); got != (c.isOurs && uid == os.Geteuid()) {
				t.Errorf("%s: from user %d is %t", name, uid, got)
			}
		}
	}
}

func TestAListenerIsNotTakenForAConnection(t *testing.T) {
	l := must(Listen("127.0.0.1:0"))
	defer l.Close()
	if _, err := findSocket(addrPort(l.Addr()), netip.MustParseAddrPort("127.0.0.1:1")); !errors.Is(err, unix.ENOENT) {
		t.Errorf("got %v, want %v", err, unix.ENOENT)
	}
}

func TestTheOverflowUserCannotOwnAPort(t *testing.T) {
	overflow := must(strconv.Atoi(strings.TrimSpace(string(must(os.ReadFile("/proc/sys/kernel/overflowuid"))))))
	if err := checkDistinct(overflow); !errors.Is(err, ErrUnknown) {
		t.Errorf("got %v, want %v", err, ErrUnknown)
	}
}
