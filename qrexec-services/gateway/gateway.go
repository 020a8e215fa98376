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
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/offer"
	"qubicle/qrexec-services/usage"
)

// Service is qubicle.Gateway.
var Service = offer.Service[Hello]{Name: "qubicle.Gateway", Version: 2}

// The kinds of stream, all opened by the guest.
const (
	StreamTunnel      = 't' // "host:port", a Verdict, then the connection's bytes
	StreamAPI         = 'h' // an API's name, then HTTP/1.1
	StreamOrigin      = 'i' // the "host:port" of one of Hello.Intercepted, then HTTP/1.1
	StreamAuthorities = 'c' // an empty name; the certificates of ca_file come back, as PEM
	StreamUsage       = 'u' // an empty name; a usage.Report with the call's total comes back whenever that changes
)

const (
	// MaxMessage bounds every frame on a stream but a report.
	MaxMessage = 4 << 10
	// MaxReport bounds a usage.Report.
	MaxReport = 64 << 10
	// MaxAuthorities is the size of the largest ca_file, which may be a system's whole bundle.
	MaxAuthorities = 1 << 20
)

// Hello is the gateway's offer.
type Hello struct {
	APIs []Offer `json:"apis,omitempty"`
	// Loopback lists the loopback addresses and ports that rules allow. Programs do not use a proxy
	// for loopback, so the guest listens on these itself.
	Loopback []string `json:"loopback,omitempty"`
	// Intercepted has the scheme of each "host:port" whose requests belong on a StreamOrigin.
	Intercepted map[string]string `json:"intercepted,omitempty"`
	// Repositories has the addresses of the git rules.
	Repositories []string `json:"repositories,omitempty"`
	// HasAuthorities is set if the guest should trust the certificates of a StreamAuthorities.
	HasAuthorities bool     `json:"authorities,omitempty"`
	Warnings       []string `json:"warnings,omitempty"`
}

// Verdict answers a request for a tunnel. The zero value means that the tunnel is open.
type Verdict struct {
	// Denied is true for a refusal, and false for a host that could not be reached.
	Denied  bool   `json:"denied,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Provider is set if the host is a model provider's. Problem then says what to do.
	Provider bool `json:"provider,omitempty"`
}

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

	*settings
	grants asker.Grants
	asking singleflight.Group
	// exchanges counts the requests in progress.
	exchanges    atomic.Int64
	used         usage.Total
	usageChanged chan struct{}
}

// settings are shared by the calls that one process serves.
type settings struct {
	profile      config.Profile
	rules        rules
	upstream     *upstream
	apis         map[string]*api
	origins      origins
	repositories []string
	bodyMemory   bodyMemory
}

// New checks the profile's gateway table and reads its keys. Where an API has no
// key_file, its usual variable is looked up with getenv.
func New(profile config.Profile, getenv func(string) string) (*Gateway, error) {
	up, err := newUpstream(profile)
	if err != nil {
		return nil, err
	}
	shared := &settings{profile: profile, upstream: up, apis: map[string]*api{}, origins: origins{}, bodyMemory: newBodyMemory()}
	g := &Gateway{settings: shared, Network: Network{
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address.String())
		},
		Own: net.InterfaceAddrs,
	}}
	for _, entry := range profile.Gateway.Allow {
		r, err := parseRule(entry)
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
		a, err := newGitRule(rule)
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
	}
	return g, nil
}

// ForAnotherCall returns a Gateway with the same settings and keys, and with no grant.
func (g *Gateway) ForAnotherCall() *Gateway {
	return &Gateway{Client: g.Client, Run: g.Run, Ask: g.Ask, Log: g.Log, Network: g.Network, OnUsage: g.OnUsage, settings: g.settings}
}

func (g *Gateway) hello(context.Context) (Hello, error) {
	hello := Hello{Intercepted: map[string]string{}, Repositories: g.repositories, HasAuthorities: g.upstream.authorities != nil, Warnings: g.Warnings()}
	for destination, o := range g.origins {
		hello.Intercepted[destination] = o.url.Scheme
	}
	for _, name := range slices.Sorted(maps.Keys(g.apis)) {
		hello.APIs = append(hello.APIs, g.apis[name].Offer)
	}
	for _, r := range g.rules {
		if address, err := netip.ParseAddr(r.host); err == nil && address.IsLoopback() {
			for _, port := range r.ports {
				hello.Loopback = append(hello.Loopback, Destination{r.host, port}.String())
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
	return Service.Serve(ctx, conn, time.Duration(g.profile.Gateway.MaxCall), g.hello, g.serveStream)
}

func (g *Gateway) serveStream(ctx context.Context, stream *mux.Stream) {
	var untrustedName string
	_ = stream.SetReadDeadline(time.Now().Add(g.idle()))
	untrustedKind, err := mux.Kind(stream)
	err = errors.Join(err, frame.Read(stream, MaxMessage, &untrustedName), stream.SetReadDeadline(time.Time{}))
	switch {
	case err != nil:
		_ = stream.Reset()
	case untrustedKind == StreamTunnel:
		g.tunnel(ctx, stream, untrustedName)
	case untrustedKind == StreamAPI && g.apis[untrustedName] != nil:
		g.serveHTTP(ctx, stream, func(r *http.Request) (*api, requestPath) { return g.apis[untrustedName], parsePath(r.URL) })
	case untrustedKind == StreamOrigin && g.origins[untrustedName] != nil:
		g.serveHTTP(ctx, stream, g.origins[untrustedName].route)
	case untrustedKind == StreamAuthorities:
		_, _ = stream.Write(g.upstream.authorities)
		stream.Close()
	case untrustedKind == StreamUsage:
		g.serveUsage(ctx, stream)
	default:
		_ = stream.Reset()
	}
}

func (g *Gateway) idle() time.Duration { return time.Duration(g.profile.Gateway.Idle) }
