// Package gateway serves qubicle.Gateway, a guest's only network access. The gateway resolves
// names, decides which hosts are allowed, and adds API keys that the guest never sees.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/offer"
	"qubicle/qrexec-services/usage"
)

// Network has the network operations that the gateway uses. Tests replace them.
type Network struct {
	Resolve func(ctx context.Context, host string) ([]netip.Addr, error)
	Dial    func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	// Own returns this machine's addresses.
	Own func() ([]net.Addr, error)
}

// Gateway serves one call.
type Gateway struct {
	// Client names who is calling, for the prompt.
	Client string
	// Run is whose budget the call spends.
	Run     budget.Run
	Ask     asker.Asker
	Log     audit.Log
	Network Network
	// OnUsage, if set, is called with what each request has used, or why it was refused.
	OnUsage func(usage.Report)
	// RunKeyCommand comes from provider.KeyCommands. The guest is told its error.
	RunKeyCommand func(api, rejected string) (string, error)
	// Widened, if set, reports whether the user has allowed a destination since the call began.
	Widened func(hosts.Destination) bool
	// Locked, if set, returns the versions of a package in the user's own lock files.
	Locked func(gatewayproto.Package) []string

	profile  config.Profile
	rules    hosts.Rules
	upstream *upstream
	apis     map[string]*api
	origins  *origins
	// publicTransport connects only to addresses that a tunnel could lead to.
	publicTransport func() *http.Transport
	forges          []string
	repositories    []string
	bodyMemory      bodyMemory

	grants asker.Grants
	asking singleflight.Group
	// exchanges counts the requests in progress.
	exchanges    atomic.Int64
	used         usage.Total
	usageChanged chan struct{}
}

// New checks the profile's gateway table and reads its keys. Where an API has no
// key_file, its usual variable is looked up with getenv.
func New(profile config.Profile, getenv func(string) string) (*Gateway, error) {
	up, err := newUpstream(profile)
	if err != nil {
		return nil, err
	}
	g := &Gateway{profile: profile, upstream: up, apis: map[string]*api{}, origins: &origins{at: map[string]*origin{}, storage: map[string]*origin{}}, bodyMemory: newBodyMemory()}
	g.Network = Network{
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address.String())
		},
		Own: net.InterfaceAddrs,
	}
	g.publicTransport = sync.OnceValue(func() *http.Transport {
		t := up.transport().Clone()
		t.DialContext = g.dialStorage
		return t
	})
	for _, entry := range profile.Gateway.Allow {
		r, err := hosts.ParseRule(entry)
		if err != nil {
			return nil, profile.ErrorAt(err, "gateway", "allow")
		}
		g.rules = append(g.rules, r)
	}
	for _, name := range slices.Sorted(maps.Keys(profile.Gateway.API)) {
		a, err := g.newAPI(name, profile.Gateway.API[name], getenv)
		if err != nil {
			return nil, profile.ErrorAt(err, "gateway", "api", name)
		}
		g.apis[name] = a
		if a.intercepted {
			g.origins.add(a, g.rules)
		}
	}
	for _, rule := range profile.Gateway.Git {
		a, err := newGitRule(profile.Name, rule)
		if err == nil && slices.ContainsFunc(g.repositories, func(other string) bool {
			return strings.TrimSuffix(other, ".git") == strings.TrimSuffix(a.upstream.String(), ".git")
		}) {
			err = fmt.Errorf("%s has two tables; list all its branches in one", a.upstream)
		}
		if err != nil {
			return nil, profile.ErrorAt(fmt.Errorf("gateway.git: %w", err), "gateway", "git")
		}
		g.origins.add(a, g.rules)
		g.repositories = append(g.repositories, a.upstream.String())
		if rule.PullRequests {
			g.addForge(a)
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(profile.Gateway.Registry)) {
		p, err := newPackages(kind, profile.Gateway.Registry[kind])
		if err != nil {
			return nil, profile.ErrorAt(err, "gateway", "registry", kind)
		}
		for _, a := range p.upstreams {
			g.origins.add(a, g.rules)
		}
	}
	return g, nil
}

func (g *Gateway) hello(context.Context) (gatewayproto.Hello, error) {
	hello := gatewayproto.Hello{Intercepted: map[string]string{}, Repositories: g.repositories, HasAuthorities: g.upstream.authorities != nil, Warnings: g.Warnings()}
	hello.Registries, hello.Forges = slices.Sorted(maps.Keys(g.profile.Gateway.Registry)), g.forges
	for destination, o := range g.origins.at {
		hello.Intercepted[destination] = o.url.Scheme
	}
	for _, name := range slices.Sorted(maps.Keys(g.apis)) {
		hello.APIs = append(hello.APIs, g.apis[name].Offer)
	}
	for _, r := range g.rules {
		if address, err := netip.ParseAddr(r.Host); err == nil && address.IsLoopback() {
			for _, port := range r.Ports {
				hello.Loopback = append(hello.Loopback, hosts.Destination{Host: r.Host, Port: port}.String())
			}
		}
	}
	return hello, nil
}

// Serve serves the call until the guest disconnects or max_call has passed.
func (g *Gateway) Serve(ctx context.Context, conn io.ReadWriteCloser) error {
	g.Log = offer.RateLimited(g.Log.With("profile", g.profile.Name))
	g.usageChanged = make(chan struct{}, 1)
	defer g.logUsage()
	return gatewayproto.Service.Serve(ctx, conn, time.Duration(g.profile.Gateway.MaxCall), g.hello, g.serveStream)
}

func (g *Gateway) serveStream(ctx context.Context, stream *mux.Stream) {
	var untrustedName string
	_ = stream.SetReadDeadline(time.Now().Add(g.idle()))
	untrustedKind, err := mux.Kind(stream)
	err = errors.Join(err, frame.Read(stream, gatewayproto.MaxMessage, &untrustedName), stream.SetReadDeadline(time.Time{}))
	switch {
	case err != nil:
		_ = stream.Reset()
	case untrustedKind == gatewayproto.StreamTunnel:
		g.tunnel(ctx, stream, untrustedName)
	case untrustedKind == gatewayproto.StreamAPI && g.apis[untrustedName] != nil:
		g.serveHTTP(ctx, stream, func(r *http.Request) (*api, requestPath) { return g.apis[untrustedName], parsePath(r.URL) })
	case untrustedKind == gatewayproto.StreamOrigin && g.origins.find(untrustedName) != nil:
		g.serveHTTP(ctx, stream, g.origins.find(untrustedName).route)
	case untrustedKind == gatewayproto.StreamAuthorities:
		_, _ = stream.Write(g.upstream.authorities)
		stream.Close()
	case untrustedKind == gatewayproto.StreamUsage:
		g.serveUsage(ctx, stream)
	default:
		_ = stream.Reset()
	}
}

func (g *Gateway) idle() time.Duration { return time.Duration(g.profile.Gateway.Idle) }
