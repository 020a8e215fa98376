package proxy

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"

	"qubicle/internal/relay"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/gatewayproto"
)

const socksVersion = 5

// buffered is a connection some of whose bytes have been read ahead.
type buffered struct {
	*net.TCPConn
	r *bufio.Reader
}

func (b buffered) Read(p []byte) (int, error) { return b.r.Read(p) }

// Serve serves one connection to the proxy's port, as SOCKS5 or as HTTP.
func (p *Proxy) Serve(ctx context.Context, conn net.Conn) {
	client := buffered{conn.(*net.TCPConn), bufio.NewReader(conn)}
	if first, _ := client.r.Peek(1); len(first) == 1 && first[0] == socksVersion {
		p.serveSOCKS(ctx, client)
		return
	}
	transport := &http.Transport{
		DialContext:        func(ctx context.Context, _, address string) (net.Conn, error) { return p.dial(ctx, address) },
		DisableCompression: true, MaxIdleConns: 1, MaxResponseHeaderBytes: gatewayproto.MaxHeader,
	}
	// The transport reuses its connection, since a new one can mean a new prompt.
	defer p.slots.forget(transport)
	plain := newForwarder(conn, &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL = r.In.URL }})
	server := &http.Server{MaxHeaderBytes: gatewayproto.MaxHeader, ErrorLog: relay.Quiet}
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Method == http.MethodConnect:
			p.serveConnect(ctx, w, r, client)
		case r.URL.Scheme == "http":
			defer p.slots.markIdle(transport)
			// The request does not use its own context, because a client that has half-closed the
			// connection still waits for the response.
			plain.ServeHTTP(w, r.WithContext(context.WithValue(ctx, http.ServerContextKey, server)))
		default:
			http.Error(w, "qubicle: this is a proxy, for http:// URLs and CONNECT", http.StatusBadRequest)
		}
	})
	_ = server.Serve(relay.Once(drainingConn{client})) // it returns when the connection is closed
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusBadGateway
	switch {
	case errors.Is(err, errDenied):
		status = http.StatusForbidden
	case errors.Is(err, errNoSlot):
		status = http.StatusServiceUnavailable
	}
	http.Error(w, "qubicle: "+untrusted.Text(err.Error()), status)
}

func (p *Proxy) serveConnect(ctx context.Context, w http.ResponseWriter, r *http.Request, client buffered) {
	s, err := p.dial(ctx, r.Host)
	if err != nil {
		refuse(w, err)
		return
	}
	conn, ahead, err := http.NewResponseController(w).Hijack()
	if err != nil {
		relay.Abort(s)
		return
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n")
	early, _ := ahead.Peek(ahead.Reader.Buffered())
	relay.Join(buffered{client.TCPConn, bufio.NewReaderSize(io.MultiReader(strings.NewReader(string(early)), client), 16)}, s)
}

func (p *Proxy) serveSOCKS(ctx context.Context, client buffered) {
	const succeeded, notAllowed, unreachable, notSupported = 0, 2, 4, 7
	defer client.Close()
	reply := func(code byte) { _, _ = client.Write([]byte{socksVersion, code, 0, 1, 0, 0, 0, 0, 0, 0}) }
	destination, err := readSOCKS(client, client)
	if err != nil {
		reply(notSupported)
		return
	}
	switch s, err := p.dial(ctx, destination); {
	case errors.Is(err, errDenied):
		reply(notAllowed)
	case err != nil:
		reply(unreachable)
	default:
		reply(succeeded)
		relay.Join(client, s)
	}
}

// readSOCKS reads a CONNECT request (RFC 1928). It selects the method without
// authentication.
func readSOCKS(untrustedClient io.Reader, w io.Writer) (destination string, err error) {
	const connect, ipv4, domain, ipv6 = 1, 1, 3, 4
	read := func(n int) []byte {
		b := make([]byte, n)
		if err == nil {
			_, err = io.ReadFull(untrustedClient, b)
		}
		return b
	}
	read(int(read(2)[1])) // the methods
	if err == nil {
		_, err = w.Write([]byte{socksVersion, 0})
	}
	var host string
	switch request := read(4); {
	case request[0] != socksVersion || request[1] != connect:
		return "", errors.ErrUnsupported
	case request[3] == domain:
		host = string(read(int(read(1)[0])))
	case request[3] == ipv4:
		host = netip.AddrFrom4([4]byte(read(4))).String()
	case request[3] == ipv6:
		host = netip.AddrFrom16([16]byte(read(16))).String()
	default:
		return "", errors.ErrUnsupported
	}
	port := binary.BigEndian.Uint16(read(2))
	return net.JoinHostPort(host, strconv.Itoa(int(port))), err
}

// ConnectCommand is the argument that makes this program call Connect.
const ConnectCommand = "_connect"

// Connect is ssh's ProxyCommand, so that no particular netcat is needed. It takes a host and a port.
func Connect() error {
	if len(os.Args) != 4 {
		return errors.New("this command takes a host and a port")
	}
	conn, err := net.Dial("tcp", net.JoinHostPort(Host, strconv.Itoa(Port)))
	if err != nil {
		return err
	}
	destination := net.JoinHostPort(os.Args[2], os.Args[3])
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: destination}, Host: destination}
	if err := request.Write(conn); err != nil {
		return err
	}
	from := bufio.NewReader(conn)
	response, err := http.ReadResponse(from, request) //nolint:bodyclose // the body is the connection
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s", strings.TrimSpace(string(reason)))
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = conn.(*net.TCPConn).CloseWrite()
	}()
	_, err = io.Copy(os.Stdout, from)
	if errors.Is(err, syscall.ECONNRESET) {
		return errReset
	}
	return err
}
