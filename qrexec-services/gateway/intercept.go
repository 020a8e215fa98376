package gateway

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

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
type origins map[string]*origin

func (o origins) add(a *api, allowed hosts.Rules) {
	d, _ := hosts.Parse(hosts.OfURL(a.upstream)) // parseUpstream has checked it
	if o[d.String()] == nil {
		root := &url.URL{Scheme: a.upstream.Scheme, Host: a.upstream.Host}
		o[d.String()] = &origin{url: root}
		if allowed.Allow(d) {
			o[d.String()].open = &api{Offer: gatewayproto.Offer{Name: "allow"}, upstream: root, intercepted: true, isOpen: true}
		}
	}
	// A repository's rule comes before any path that could match the same request.
	if at := o[d.String()]; a.repo != nil {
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
	switch {
	case o.open != nil:
		return o.open, whole
	case nearest != nil:
		return nearest, rest
	}
	return &api{upstream: o.url, intercepted: true}, whole
}

// relative returns p below the API's upstream. A repository's name may lack its .git.
func (a *api) relative(p requestPath) (_ requestPath, isBelow bool) {
	prefix := parsePath(a.upstream).segments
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
	for _, destination := range slices.Sorted(maps.Keys(g.origins)) {
		if g.origins[destination].open != nil {
			warnings = append(warnings, destination+" is intercepted and also in allow, so the agent can reach all of it, "+
				"with credentials of its own; take it out of allow to keep the agent to your rules")
		}
	}
	return warnings
}
