// Package gateway serves qubicle.Gateway, a guest's only network access. The gateway resolves
// names, decides which hosts are allowed, and adds API keys that the guest never sees.
package gateway

import (
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/offer"
)

// Service is qubicle.Gateway.
var Service = offer.Service[Hello]{Name: "qubicle.Gateway", Version: 1, Features: []string{FeatureMethods}}

// FeatureMethods means that the gateway allows each path of a known API only for
// the method of its model call.
const FeatureMethods = "api-methods"

// The kinds of stream, all opened by the guest.
const (
	StreamTunnel = 't' // "host:port", a Verdict, then the connection's bytes
	StreamAPI    = 'h' // an API's name, then HTTP/1.1
)

// MaxMessage bounds every frame on a stream.
const MaxMessage = 4 << 10

// Hello is the gateway's offer.
type Hello struct {
	APIs []Offer `json:"apis,omitempty"`
	// Loopback lists the loopback addresses and ports that rules allow. Programs do not use a proxy
	// for loopback, so the guest listens on these itself.
	Loopback []string `json:"loopback,omitempty"`
}

// Verdict answers a request for a tunnel. The zero value means that the tunnel is open.
type Verdict struct {
	// Denied is true for a refusal, and false for a host that could not be reached.
	Denied  bool   `json:"denied,omitempty"`
	Problem string `json:"problem,omitempty"`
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
	Client  string
	Ask     asker.Asker
	Log     audit.Log
	Network Network

	profile config.Profile
	rules   rules
	apis    map[string]*api
	grants  asker.Grants
	asking  singleflight.Group
}

// New checks the profile's gateway table and reads its keys. Where an API has no
// key_file, its usual variable is looked up with getenv.
func New(profile config.Profile, getenv func(string) string) (*Gateway, error) {
	g := &Gateway{profile: profile, apis: map[string]*api{}, Network: Network{
		Resolve: func(ctx context.Context, host string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address.String())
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
	for name, settings := range profile.Gateway.API {
		var err error
		g.apis[name], err = newAPI(name, settings, getenv)
		if err != nil {
			return nil, profile.ErrorAt(err, "gateway", "api", name)
		}
	}
	return g, nil
}

// ForAnotherCall returns a Gateway with the same settings and keys, and with no grant.
func (g *Gateway) ForAnotherCall() *Gateway {
	return &Gateway{Client: g.Client, Ask: g.Ask, Log: g.Log, Network: g.Network, profile: g.profile, rules: g.rules, apis: g.apis}
}

func (g *Gateway) hello(context.Context) (Hello, error) {
	var hello Hello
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
	return Service.Serve(ctx, conn, time.Duration(g.profile.Gateway.MaxCall), g.hello, g.serveStream)
}

func (g *Gateway) serveStream(ctx context.Context, stream *mux.Stream) {
	var untrustedName string
	_ = stream.SetReadDeadline(time.Now().Add(g.idle()))
	untrustedKind, err := mux.Kind(stream)
	err = errors.Join(err, frame.Read(stream, MaxMessage, &untrustedName), stream.SetReadDeadline(time.Time{}))
	switch {
	case err == nil && untrustedKind == StreamTunnel:
		g.tunnel(ctx, stream, untrustedName)
	case err == nil && untrustedKind == StreamAPI && g.apis[untrustedName] != nil:
		g.serveAPI(ctx, stream, g.apis[untrustedName])
	default:
		_ = stream.Reset()
	}
}

func (g *Gateway) idle() time.Duration { return time.Duration(g.profile.Gateway.Idle) }
