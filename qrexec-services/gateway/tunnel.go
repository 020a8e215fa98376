package gateway

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/frame"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/usage"
)

const (
	// An address that does not answer must leave time for the next.
	dialTimeout     = 5 * time.Second
	lastDialTimeout = 30 * time.Second
	// maxHello is far above a TLS ClientHello with post-quantum keys.
	maxHello = 64 << 10
)

// errUnreachable marks a host that is allowed but cannot be reached.
var errUnreachable = errors.New("cannot reach it")

func (g *Gateway) tunnel(ctx context.Context, stream *mux.Stream, untrustedDestination string) {
	defer stream.Close()
	d, err := hosts.Parse(untrustedDestination)
	if err != nil {
		err = g.Log.Decide("connect", fmt.Errorf("%s: %w", approve.Claim(untrustedDestination), err))
		_ = frame.Write(stream, gatewayproto.Verdict{Denied: true, Problem: err.Error()})
		return
	}
	if g.origins.find(d.String()) != nil && !g.rules.Allow(d) { // nobody is asked, since a yes would undo the host's rules
		_ = frame.Write(stream, gatewayproto.Verdict{Intercepted: true, Denied: true, Problem: "it is intercepted"})
		return
	}
	conn, err := g.connect(ctx, d, g.decide)
	if err != nil {
		_ = frame.Write(stream, gatewayproto.Verdict{Denied: !errors.Is(err, errUnreachable), Problem: err.Error(), Provider: g.providerAt(d) != ""})
		return
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	_ = frame.Write(stream, gatewayproto.Verdict{}) // a broken stream ends the relay too
	checked := &nameChecked{Stream: stream, destination: d}
	var timedOut atomic.Bool
	sent, received := relay.JoinUntilIdle(checked, conn.(relay.Conn), g.idle(), func() {
		timedOut.Store(true)
		_ = stream.ResetWithError(gatewayproto.IdleResetCode)
	})
	fields := []any{"host", d.String(), "sent", sent, "received", received}
	if timedOut.Load() {
		fields = append(fields, "error", g.idleError().Error())
	}
	_ = g.Log.Decide("close", checked.refusal, fields...)
}

// connect checks the rules, resolves the name, and dials an address that it has checked. The rules
// come first, because a DNS query can leak data to the owner of the domain.
func (g *Gateway) connect(ctx context.Context, d hosts.Destination, decide func(context.Context, hosts.Destination) (string, error)) (net.Conn, error) {
	by, err := decide(ctx, d)
	var addresses []netip.Addr
	// Only the proxy can resolve a name, and so only it can keep that name from leading to a private address.
	proxied := g.upstream.isProxied(d)
	if err == nil && (!proxied || d.IsAddress()) {
		addresses, err = g.resolve(ctx, d)
	}
	if errors.Is(err, errUnreachable) {
		return nil, errors.Join(err, g.Log.Decide("connect", nil, "host", d.String(), "by", by, "error", err.Error()))
	}
	if err := g.Log.Decide("connect", err, "host", d.String(), "by", by); err != nil {
		return nil, err
	}
	if proxied {
		limited, cancel := context.WithTimeout(ctx, lastDialTimeout)
		defer cancel()
		conn, err := g.upstream.connect(limited, d)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("%w: %w", errUnreachable, err), g.Log.Decide("close", nil, "host", d.String(), "error", err.Error()))
		}
		return conn, nil
	}
	for i, address := range addresses {
		limit := dialTimeout
		if i == len(addresses)-1 {
			limit = lastDialTimeout
		}
		limited, cancel := context.WithTimeout(ctx, limit)
		var conn net.Conn
		conn, err = g.Network.Dial(limited, netip.AddrPortFrom(address, d.Port))
		cancel()
		if err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("%w: %w", errUnreachable, err)
}

// dialStorage connects to a host that a registry has named.
func (g *Gateway) dialStorage(ctx context.Context, _, untrustedAddress string) (net.Conn, error) {
	d, err := hosts.Parse(untrustedAddress)
	if err != nil {
		return nil, err
	}
	return g.connect(ctx, d, func(context.Context, hosts.Destination) (string, error) { return "registry", nil })
}

func (g *Gateway) decide(ctx context.Context, d hosts.Destination) (by string, refusal error) {
	address, notAddress := netip.ParseAddr(d.Host)
	switch api := g.providerAt(d); {
	case g.rules.Allow(d):
		return "rule", nil
	case api != "":
		advice := provider.Advice(api)
		if provider.At(d, nil) == "" { // the caller may not know this upstream, so the guest does not list it as denied
			g.report(usage.Report{Refused: []string{d.String() + ": " + advice}})
		}
		return "rule", errors.New(advice)
	case g.isWidened(d):
		return "allow", nil
	case g.profile.Gateway.Unlisted != config.Unlisted(config.Ask) || notAddress == nil && !hosts.IsPublic(address):
		return "rule", errors.New("no rule allows it")
	}
	// Connections that come while the question is open share its answer.
	decider, refusal, _ := g.asking.Do(d.String(), func() (any, error) {
		return g.grants.Ask(ctx, g.Ask, &approve.Connect{Client: g.Client, Profile: g.profile.Name, Host: d.String()}, d.String())
	})
	return decider.(string), refusal
}

func (g *Gateway) isWidened(d hosts.Destination) bool { return g.Widened != nil && g.Widened(d) }

func (g *Gateway) resolve(ctx context.Context, d hosts.Destination) ([]netip.Addr, error) {
	literal, err := netip.ParseAddr(d.Host)
	found := []netip.Addr{literal}
	if err != nil {
		found, err = g.Network.Resolve(ctx, d.Host)
		if err != nil || len(found) == 0 {
			return nil, fmt.Errorf("%w: its name does not resolve", errUnreachable)
		}
	}
	var usable []netip.Addr
	for _, address := range found {
		address = address.Unmap()
		if literal := (hosts.Destination{Host: address.String(), Port: d.Port}); g.rules.Allow(literal) || hosts.IsPublic(address) && !g.isOwn(address) || g.isWidened(literal) {
			usable = append(usable, address)
		}
	}
	if usable == nil {
		return nil, fmt.Errorf("it leads to the local address %s, which no rule names", hosts.Destination{Host: found[0].Unmap().String(), Port: d.Port})
	}
	return usable, nil
}

// isOwn reports whether an address belongs to this machine. Its public addresses would otherwise
// reach the same services as loopback.
func (g *Gateway) isOwn(address netip.Addr) bool {
	own, err := g.Network.Own()
	return err != nil || slices.ContainsFunc(own, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(address.AsSlice())
	})
}

// nameChecked delays the start of a TLS connection until it has checked that the server name is
// the allowed host. One address may serve many sites.
type nameChecked struct {
	*mux.Stream
	destination hosts.Destination
	rest        io.Reader
	refusal     error
}

func (c *nameChecked) Read(p []byte) (int, error) {
	if c.rest == nil {
		c.rest, c.refusal = checkServerName(c.Stream, c.destination)
	}
	if c.refusal != nil {
		return 0, c.refusal
	}
	return c.rest.Read(p)
}

// checkServerName returns a reader of the whole stream, including the bytes that it inspected.
func checkServerName(untrustedStream io.Reader, d hosts.Destination) (io.Reader, error) {
	r := bufio.NewReaderSize(untrustedStream, 16)
	if !mayBeTLS(r, d.Port) {
		return r, nil
	}
	var seen bytes.Buffer
	var hello *tls.ClientHelloInfo
	_ = tls.Server(readOnlyConn{r: io.TeeReader(io.LimitReader(r, maxHello), &seen)}, &tls.Config{
		GetConfigForClient: func(untrustedHello *tls.ClientHelloInfo) (*tls.Config, error) {
			hello = untrustedHello
			return nil, errors.ErrUnsupported // stop the handshake, since only the name is needed
		},
	}).Handshake()
	if hello == nil {
		return r, errors.New("it does not start with the TLS ClientHello that is due")
	}
	if name, _ := hosts.Normalize(hello.ServerName); name != d.Host && (hello.ServerName != "" || !d.IsAddress()) {
		return r, fmt.Errorf("its TLS server name is %q", approve.Claim(hello.ServerName))
	}
	return io.MultiReader(&seen, r), nil
}

// mayBeTLS returns true when in doubt, because servers accept unusual first records. On port 443,
// everything counts as TLS except SSH, which some hosts serve there.
func mayBeTLS(r *bufio.Reader, port uint16) bool {
	const firstRecordType, lastRecordType, lastMajorVersion = 20, 23, 15
	start, _ := r.Peek(1)
	if len(start) == 0 {
		return false
	}
	if port == 443 {
		start, _ = r.Peek(4)
		return string(start) != "SSH-"
	}
	if start[0] < firstRecordType || start[0] > lastRecordType {
		return false
	}
	start, _ = r.Peek(2)
	return len(start) == 2 && start[1] <= lastMajorVersion
}

// readOnlyConn lets package tls read a handshake without sending a reply.
type readOnlyConn struct {
	net.Conn
	r io.Reader
}

func (l readOnlyConn) Read(p []byte) (int, error) { return l.r.Read(p) }
func (readOnlyConn) Write([]byte) (int, error)    { return 0, io.ErrClosedPipe }

// providerAt is provider.At for the upstreams that are in use, wherever they were set.
func (g *Gateway) providerAt(d hosts.Destination) string {
	apis := map[string]config.API{}
	for name, a := range g.apis {
		apis[name] = config.API{Upstream: a.upstream.String(), Format: config.Format(a.format), Intercept: a.intercepted}
	}
	return provider.At(d, apis)
}
