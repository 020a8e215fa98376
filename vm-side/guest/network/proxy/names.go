package proxy

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"qubicle/internal/relay"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
)

// A program that ignores proxy variables is told a made-up address for every name. Its
// connection to that address is redirected to us, and becomes an ordinary tunnel by name.
// No query leaves the guest.

// madeUp is reserved for tests of network equipment, so no real host has such an address.
var madeUp = netip.MustParsePrefix("198.18.0.0/15")

// maxNames fits into madeUp. The oldest name then loses its address.
const maxNames = 1 << 16

// names has the names that programs have asked for.
type names struct {
	mu      sync.Mutex
	numbers map[string]int
	list    []string
	next    int
}

func (n *names) addressOf(name string) [4]byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	number, known := n.numbers[name]
	if !known {
		number, n.next = n.next, (n.next+1)%maxNames
		if number == len(n.list) {
			n.list = append(n.list, "")
		}
		delete(n.numbers, n.list[number])
		n.list[number], n.numbers[name] = name, number
	}
	var address [4]byte
	binary.BigEndian.PutUint32(address[:], firstMadeUp()+uint32(number))
	return address
}

func firstMadeUp() uint32 { return binary.BigEndian.Uint32(madeUp.Addr().AsSlice()) + 1 }

// hostOf returns the name that has an address, or else the address itself.
func (n *names) hostOf(address [4]byte) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if number := binary.BigEndian.Uint32(address[:]) - firstMadeUp(); number < uint32(len(n.list)) {
		return n.list[number]
	}
	return netip.AddrFrom4(address).String()
}

// isLocalName reports whether a name in lower case stands for the guest itself.
func isLocalName(name string) bool {
	own, _ := os.Hostname()
	return name == strings.ToLower(own) || hosts.Destination{Host: name}.IsLoopback()
}

// answer returns the response to a DNS query, or nil.
func (n *names) answer(untrustedQuery []byte) []byte {
	var parser dnsmessage.Parser
	header, err := parser.Start(untrustedQuery)
	if err != nil || header.Response {
		return nil
	}
	question, err := parser.Question()
	if err != nil {
		return nil
	}
	response := dnsmessage.Message{
		Header:    dnsmessage.Header{ID: header.ID, Response: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true},
		Questions: []dnsmessage.Question{question},
	}
	d, invalid := hosts.Parse(question.Name.String() + ":1")
	switch {
	case invalid != nil || strings.HasSuffix(d.Host, ".invalid") || strings.HasSuffix(d.Host, ".arpa"):
		response.RCode = dnsmessage.RCodeNameError
	case question.Type == dnsmessage.TypeA:
		address := [4]byte{127, 0, 0, 1}
		if !isLocalName(d.Host) {
			address = n.addressOf(d.Host)
		}
		response.Answers = []dnsmessage.Resource{{
			Header: dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: 60}, Body: &dnsmessage.AResource{A: address},
		}}
	}
	packed, _ := response.Pack() // nil if the name cannot be written
	return packed
}

// ServeQueries answers DNS queries until conn is closed.
func (p *Proxy) ServeQueries(conn net.PacketConn) {
	for query := make([]byte, 1500); ; {
		n, client, err := conn.ReadFrom(query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if response := p.names.answer(query[:n]); response != nil {
			_, _ = conn.WriteTo(response, client) // the client asks again
		}
	}
}

// ServeRedirected serves a connection that was meant for another machine.
func (p *Proxy) ServeRedirected(ctx context.Context, conn net.Conn) {
	client := conn.(*net.TCPConn)
	address, port, err := originalDestination(client)
	if err != nil || address[0] == 127 { // a program has found our port
		relay.Abort(conn)
		return
	}
	remote, err := p.dial(ctx, net.JoinHostPort(p.names.hostOf(address), strconv.Itoa(int(port))))
	switch {
	case err == nil:
		relay.Join(client, remote)
	case port == 80: // other protocols have no way to give the reason
		server := &http.Server{MaxHeaderBytes: gatewayproto.MaxHeader, ReadHeaderTimeout: drainTimeout, ErrorLog: relay.Quiet}
		server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { refuse(w, err) })
		server.SetKeepAlivesEnabled(false)
		_ = server.Serve(relay.Once(drainingConn{client})) // it returns when the connection is closed
	default:
		relay.Abort(conn)
	}
}

func originalDestination(conn *net.TCPConn) (address [4]byte, port uint16, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return address, 0, err
	}
	var option *unix.IPv6Mreq // which is just large enough for a sockaddr_in
	controlErr := raw.Control(func(fd uintptr) { option, err = unix.GetsockoptIPv6Mreq(int(fd), unix.SOL_IP, unix.SO_ORIGINAL_DST) })
	if err := cmp.Or(controlErr, err); err != nil {
		return address, 0, err
	}
	return [4]byte(option.Multiaddr[4:8]), binary.BigEndian.Uint16(option.Multiaddr[2:4]), nil
}
