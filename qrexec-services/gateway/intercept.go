package gateway

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
)

// An intercepted host keeps its own name in the guest. The guest's proxy ends TLS, and sends
// the plain request on a StreamOrigin. The gateway holds no authority's key and decrypts nothing.

// origin is one host and port, with all the APIs and repositories that it serves.
type origin struct {
	url  *url.URL
	apis []*api
	// open is set if allow has the host too. It forwards the other requests, with no key of ours.
	open *api
}

// origins has the intercepted hosts, by destination.
type origins struct {
	at map[string]*origin
	// storage has those that a registry's index has named since the call began.
	mu      sync.Mutex
	storage map[string]*origin
}

func (o *origins) find(destination string) *origin {
	o.mu.Lock()
	defer o.mu.Unlock()
	return cmp.Or(o.at[destination], o.storage[destination])
}

// addStorage lets a host serve the registry's archives, with no token.
func (o *origins) addStorage(p *packages, untrustedHost string) {
	const maxStorage = 16
	root := &url.URL{Scheme: "https", Host: untrustedHost}
	d, err := hosts.Parse(hosts.OfURL(root))
	o.mu.Lock()
	defer o.mu.Unlock()
	if err == nil && o.storage[d.String()] == nil && len(o.storage) < maxStorage {
		a := p.at(root)
		a.isStorage, o.storage[d.String()] = true, &origin{url: root, apis: []*api{a}}
	}
}

func (o *origins) add(a *api, allowed hosts.Rules) {
	d, _ := hosts.Parse(hosts.OfURL(a.upstream)) // parseUpstream has checked it
	if o.at[d.String()] == nil {
		root := &url.URL{Scheme: a.upstream.Scheme, Host: a.upstream.Host}
		o.at[d.String()] = &origin{url: root}
		if allowed.Allow(d) {
			o.at[d.String()].open = &api{Offer: gatewayproto.Offer{Name: "allow"}, upstream: root, intercepted: true, isOpen: true}
		}
	}
	// A repository's rule comes before any path that could match the same request.
	if at := o.at[d.String()]; a.repo != nil {
		at.apis = slices.Insert(at.apis, 0, a)
	} else {
		at.apis = append(at.apis, a)
	}
}

// route returns the API that is to serve a request or to explain its refusal, and the
// request's path below that API's upstream.
func (o *origin) route(untrustedRequest *http.Request) (*api, requestPath) {
	whole := parsePath(untrustedRequest.URL)
	var nearest *api
	var rest requestPath
	for _, a := range o.apis {
		below, isBelow := a.relative(whole)
		switch {
		case isBelow && (a.repo != nil || a.allows(untrustedRequest.Method, below)):
			return a, below
		case isBelow && nearest == nil:
			nearest, rest = a, below
		}
	}
	switch i := slices.IndexFunc(o.apis, func(a *api) bool { return a.packages != nil }); {
	case o.open != nil:
		return o.open, whole
	case nearest != nil:
		return nearest, rest
	case i >= 0: // which names its table as it refuses
		return o.apis[i], requestPath{err: errors.ErrUnsupported}
	}
	return &api{upstream: o.url, intercepted: true}, whole
}

// relative returns p below the API's upstream. A repository's name may lack its .git.
func (a *api) relative(p requestPath) (_ requestPath, isBelow bool) {
	prefix := a.prefix()
	if len(p.segments) < len(prefix) || p.err != nil {
		return p, false
	}
	for i, name := range prefix {
		if got := p.segments[i]; got != name && (a.repo == nil || i < len(prefix)-1 || strings.TrimSuffix(got, ".git") != strings.TrimSuffix(name, ".git")) {
			return p, false
		}
	}
	p.segments = p.segments[len(prefix):]
	return p, true
}

// Warnings describes the settings that allow more than they seem to.
func (g *Gateway) Warnings() (warnings []string) {
	for _, destination := range slices.Sorted(maps.Keys(g.origins.at)) {
		if g.origins.at[destination].open != nil {
			warnings = append(warnings, destination+" is intercepted and also in allow, so the agent can reach all of it, "+
				"with credentials of its own; take it out of allow to keep the agent to your rules")
		}
	}
	return warnings
}
