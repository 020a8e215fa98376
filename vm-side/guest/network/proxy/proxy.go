// Package proxy is the guest's side of qubicle.Gateway: an HTTP, CONNECT and SOCKS5 proxy
// on loopback that carries every connection over one call. The gateway makes all decisions
// and resolves all names.
package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/redial"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
)

// Host and Port are the proxy's address. The APIs listen on the ports after Port. These
// ports are below the kernel's ephemeral range, and no common server uses them.
const (
	Host = "127.0.0.1"
	Port = 18118
)

// Proxy is a command's connection to the gateway.
type Proxy struct {
	gatewayproto.Hello
	calls *redial.Redialer[*mux.Session]
	// Authority is nil unless a host is intercepted. Authorities has the gateway's ca_file.
	Authority   *Authority
	Authorities []byte
	slots       *slots
	names       names
	reports     reports
	// requests counts the API requests in progress.
	requests atomic.Int64
	// Local is the sandbox whose connections are being served.
	Local atomic.Pointer[sandbox.Process]
	// Sidecars has more names for that sandbox's loopback.
	Sidecars atomic.Pointer[[]string]
	// Needless has the hosts to which the next connection is refused here.
	Needless sync.Map

	mu     sync.Mutex
	denied []string
}

// Open calls the gateway. The Proxy calls it again whenever a call has ended, and keeps
// the first offer, from which the command's environment is made.
func Open(ctx context.Context, dial func() (io.ReadWriteCloser, error)) (*Proxy, error) {
	p := &Proxy{slots: newSlots(), names: names{numbers: map[string]int{}}}
	var err error
	p.calls, _, err = redial.New(func() (*mux.Session, error) {
		conn, err := dial()
		if err != nil {
			return nil, err
		}
		hello, link, err := gatewayproto.Service.Receive(ctx, conn)
		if err != nil {
			return nil, err
		}
		if p.calls == nil {
			p.Hello = hello
		}
		if len(p.APIs)+len(p.Intercepted) > 0 {
			p.reports.follow(ctx, link)
		}
		return link, nil
	})
	if err != nil {
		return nil, err
	}
	if len(p.Intercepted) > 0 {
		p.Authority, err = newAuthority()
	}
	if err == nil && p.HasAuthorities {
		p.Authorities, err = p.readAuthorities(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

// Close ends the call.
func (p *Proxy) Close() error { return p.calls.Close() }

// Denied returns the first destinations that the gateway refused.
func (p *Proxy) Denied() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.denied)
}

// stream releases its slot when it is closed.
type stream struct {
	*mux.Stream
	release func()
}

// Read replaces the multiplexer's error for a reset with one that gives the cause.
func (s stream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	return n, s.explain(err)
}

// Write explains a reset as Read does.
func (s stream) Write(p []byte) (int, error) {
	n, err := s.Stream.Write(p)
	return n, s.explain(err)
}

func (s stream) explain(err error) error {
	switch {
	case err == nil || err == io.EOF:
		return err
	case gatewayproto.IsIdleReset(err):
		return gatewayproto.ErrIdle
	case s.Session().IsClosed():
		return errEnded
	case mux.Aborted(err):
		return errReset
	}
	return err
}

// Close lets the gateway read what has been sent, and then resets the stream. The
// reset makes the gateway stop counting it before the next stream takes its slot.
func (s stream) Close() error {
	defer s.release()
	return errors.Join(s.CloseWrite(), s.Reset())
}

func (p *Proxy) open(ctx context.Context, kind byte, name string) (stream, error) {
	release, err := p.slots.acquire(ctx, kind == gatewayproto.StreamTunnel)
	if err != nil {
		return stream{}, err
	}
	s := stream{release: sync.OnceFunc(release)}
	link, err := p.calls.Get()
	if err != nil {
		s.release()
		return s, fmt.Errorf("%w; a new call failed: %w", errEnded, err)
	}
	s.Stream, err = openStream(ctx, link, kind, name)
	if err != nil {
		s.release()
		return s, errEnded
	}
	return s, nil
}

func openStream(ctx context.Context, link *mux.Session, kind byte, name string) (*mux.Stream, error) {
	s, err := mux.Open(ctx, link, kind)
	if err == nil {
		err = frame.Write(s, name)
	}
	return s, err
}

var errEnded = errors.New("the call to the gateway has ended; max_call sets its longest life")

// errReset is for a reset whose cause the guest cannot know.
var errReset = failure.Hint(errors.New("the connection was reset, by the server or by the gateway"),
	"see qubicle log where the gateway runs; if the connection was silent for long, raise idle in the profile's gateway table")

// errDenied marks the gateway's refusals.
var errDenied = errors.New("denied")

// dial connects to "host:port", which may be intercepted or in the guest itself.
func (p *Proxy) dial(ctx context.Context, destination string) (halfCloser, error) {
	d, _ := hosts.Parse(destination) // the gateway refuses a bad one, and logs it
	if _, isNeedless := p.Needless.LoadAndDelete(d.Host); isNeedless {
		return nil, fmt.Errorf("the first connection to %s is %w, because of the agent's needless_hosts", d.Host, errDenied)
	} else if p.Intercepted[d.String()] != "" {
		return p.intercept(ctx, d)
	}
	if names := p.Sidecars.Load(); names != nil && slices.ContainsFunc(*names, func(name string) bool { return strings.EqualFold(name, d.Host) }) {
		conn, err := p.Local.Load().Dial(d.Port)
		if err != nil {
			return nil, err
		}
		return conn.(*net.TCPConn), nil
	}
	if d.Host == "localhost" { // rules name loopback by its address
		d.Host = Host
		destination = d.String()
	}
	// If nothing in the guest answers, the gateway can name the rule for its own loopback.
	if d.Host != "" && isLocalName(d.Host) && !slices.Contains(p.Loopback, d.String()) {
		address, _ := netip.ParseAddr(d.Host)
		if conn, err := p.Local.Load().DialAddress(address, d.Port); err == nil {
			return conn.(*net.TCPConn), nil
		}
	}
	s, err := p.tunnel(ctx, destination)
	if errors.Is(err, errIntercepted) && p.Authority != nil {
		return p.intercept(ctx, d)
	}
	return s, err
}

var errIntercepted = errors.New("the gateway intercepts that host")

// tunnel opens a tunnel through the gateway.
func (p *Proxy) tunnel(ctx context.Context, destination string) (stream, error) {
	s, err := p.open(ctx, gatewayproto.StreamTunnel, destination)
	if err != nil {
		return s, err
	}
	var verdict gatewayproto.Verdict
	err = frame.Read(s, gatewayproto.MaxMessage, &verdict)
	if err == nil && verdict.Problem == "" {
		return s, nil
	}
	relay.Abort(s)
	switch {
	case err != nil && s.Session().IsClosed():
		return s, errEnded
	case err != nil:
		return s, fmt.Errorf("the gateway gave no verdict on %s: %w", destination, err)
	case verdict.Intercepted:
		return s, errIntercepted
	case !verdict.Denied:
		return s, fmt.Errorf("%s: %s", destination, verdict.Problem)
	}
	err = fmt.Errorf("the gateway %w %s: %s", errDenied, destination, verdict.Problem)
	d, invalid := hosts.Parse(destination)
	// The caller would suggest a rule for a provider that is not built in. The gateway reports that one itself.
	if invalid != nil || verdict.Provider && provider.At(d, nil) == "" {
		return s, err
	}
	if !verdict.Provider {
		err = fmt.Errorf("%w\nto allow it, add %q to allow in the profile's gateway table", err, d.Rule())
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.denied) < runproto.MaxDenied && !slices.Contains(p.denied, d.String()) {
		p.denied = append(p.denied, d.String())
	}
	return s, err
}

// Forward carries a connection to a fixed destination.
func (p *Proxy) Forward(ctx context.Context, conn net.Conn, destination string) {
	s, err := p.dial(ctx, destination)
	if err != nil {
		relay.Abort(conn)
		return
	}
	relay.Join(conn.(relay.Conn), s)
}
