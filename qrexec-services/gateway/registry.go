package gateway

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/version"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/registry"
)

// packages is what a registry table adds to the intercepted API of each of its upstreams.
type packages struct {
	kind   registry.Kind
	minAge time.Duration
	exempt []*regexp.Regexp
	// upstreams are in the table's order.
	upstreams []*api

	mu sync.Mutex
	// dates has those of the indexes that were read last, by address. wanted has the Go
	// modules that wait for a question, and approved those that have had a yes.
	dates    map[string]map[string]time.Time
	wanted   map[string]int
	approved []string
}

func (p *packages) table() string {
	return "the profile's gateway.registry." + string(p.kind) + " table"
}

func newPackages(name string, settings config.Registry) (*packages, error) {
	p := &packages{kind: registry.Kind(name), minAge: time.Duration(settings.MinAge), dates: map[string]map[string]time.Time{}, wanted: map[string]int{}}
	switch {
	case !slices.Contains(registry.Kinds, p.kind):
		return nil, failure.Hint(fmt.Errorf("%q is no kind of registry", name), "the kinds are npm, pypi, go, cargo and maven")
	case len(settings.Upstream) == 0:
		return nil, failure.Hint(errors.New("the registry has no upstream"), `write upstream = ["https://registry.example.com"], or run qubicle init`)
	case settings.KeyFile != "" && settings.KeyFor == "":
		return nil, failure.Hint(errors.New("key_file does not say which of the upstreams it is for"), "repeat that address in key_for")
	case p.minAge != 0 && !p.kind.HasDates():
		return nil, errors.New("min_age works only for npm and pypi")
	}
	for _, entry := range settings.Exempt {
		p.exempt = append(p.exempt, wildcard(entry))
	}
	for _, address := range settings.Upstream {
		u, err := hosts.ParseUpstream(strings.TrimPrefix(address, "sparse+"))
		if err != nil || strings.ContainsAny(address, ",|") {
			return nil, failure.Hint(cmp.Or(err, errors.New("an upstream has several addresses")), "give each address an entry of its own, and put a login into user and key_file")
		}
		a := p.at(u)
		p.upstreams = append(p.upstreams, a)
		if settings.KeyFile == "" || strings.TrimRight(address, "/") != strings.TrimRight(settings.KeyFor, "/") {
			continue
		}
		a.isBare = p.kind == registry.Cargo
		a.key, err = findKey(config.API{KeyFile: settings.KeyFile}, provider.Exported{})
		if err != nil {
			return nil, err
		} else if user := cmp.Or(settings.User, map[registry.Kind]string{registry.PyPI: "__token__"}[p.kind]); user != "" {
			a.basic = base64.StdEncoding.EncodeToString([]byte(user + ":" + a.key))
		}
	}
	return p, nil
}

func (p *packages) at(u *url.URL) *api {
	return &api{Offer: gatewayproto.Offer{Name: "registry." + string(p.kind)}, upstream: u, intercepted: true, header: "Authorization", packages: p}
}

// wildcard returns a pattern in which * matches any text.
func wildcard(text string) *regexp.Regexp {
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, ".*") + "$")
}

// prefix returns the segments below which the API's requests lie.
func (a *api) prefix() []string {
	if a.packages != nil {
		return a.packages.kind.Base(parsePath(a.upstream).segments)
	}
	return parsePath(a.upstream).segments
}

// installs reports whether a request is one of those that installing needs.
func (a *api) installs(untrustedMethod string, p requestPath) (registry.Request, bool) {
	r, isKnown := a.packages.kind.Parse(p.segments)
	if own := parsePath(a.upstream).segments; r.IsIndex && a.packages.kind == registry.PyPI && len(own) > len(a.prefix()) { // any other page is for people
		isKnown = isKnown && len(p.segments) == 2
	}
	return r, isKnown && p.err == nil && (untrustedMethod == http.MethodGet || untrustedMethod == http.MethodHead) && (!a.isStorage || r.File != "")
}

// checkRegistry replaces the request with one that has nothing of the guest's but its method and its path.
func (x *exchange) checkRegistry() (err error) {
	r, p := x.request, x.api.packages
	wanted, isInstalling := x.api.installs(r.Method, x.path)
	switch {
	case !isInstalling:
		err = fmt.Errorf("%s serves only installing, and so not %s", p.table(), approve.Claim(r.Method+" "+r.URL.Path))
	case p.kind == registry.Go && wanted.Name != "":
		if err := x.checkModule(wanted.Name); err != nil { // after any other status, go does not try a package's shorter paths
			return response{err, http.StatusNotFound, "text/plain; charset=utf-8", []byte("qubicle: " + err.Error() + "\n")}
		}
	case p.minAge != 0 && wanted.Version != "":
		err = x.checkAge(wanted)
	}
	if err != nil {
		x.writer.Header().Set(gatewayproto.RefusalHeader, string(p.kind))
		return err
	}
	header := http.Header{"Accept-Encoding": {"identity"}}
	if wanted.File == "" {
		header = http.Header{"Accept": {p.accepted(wanted, r.Header.Get("Accept"))}}
	}
	r.Header, r.URL.RawQuery, r.Body, r.ContentLength, r.TransferEncoding, x.wanted = header, "", http.NoBody, 0, nil, wanted
	x.path.endsInSlash = p.kind == registry.PyPI && wanted.IsIndex
	return nil
}

// accepted chooses among a few fixed values.
func (p *packages) accepted(wanted registry.Request, untrustedAccept string) string {
	const short = "application/vnd.npm.install-v1+json"
	switch {
	case wanted.IsIndex && p.minAge != 0:
		return p.kind.IndexType()
	case p.kind == registry.Npm && strings.Contains(untrustedAccept, short):
		return short + ", application/json; q=0.8"
	case p.kind == registry.PyPI && strings.Contains(untrustedAccept, p.kind.IndexType()):
		return p.kind.IndexType() + ", text/html; q=0.1"
	}
	return "*/*"
}

// sendToRegistry follows redirects itself, so that the guest needs no way to the hosts that they lead to.
func (x *exchange) sendToRegistry(a *api, r *http.Request) (*http.Response, error) {
	const maxRedirects = 5
	for range maxRedirects + 1 {
		r.Header.Set("User-Agent", "qubicle/"+version.Version)
		signed, transport := r, x.gateway.upstream.transport()
		if _, isOwn := a.relative(parsePath(r.URL)); isOwn && r.URL.Host == a.upstream.Host && r.URL.Scheme == a.upstream.Scheme {
			signed = a.signed(r, &secret{key: a.key})
		}
		if a.isStorage || r.URL.Hostname() != a.upstream.Hostname() {
			transport = x.gateway.publicTransport()
		}
		reply, err := transport.RoundTrip(signed)
		if err != nil || reply.StatusCode/100 != 3 {
			return reply, err
		}
		reply.Body.Close()
		next, err := reply.Location()
		if err != nil || next.Scheme != "https" && (next.Scheme != a.upstream.Scheme || next.Hostname() != a.upstream.Hostname()) {
			return nil, errors.New("it redirects to an address that is not HTTPS")
		}
		r = r.Clone(r.Context())
		r.URL, r.Host = next, ""
	}
	return nil, fmt.Errorf("it redirects more than %d times", maxRedirects)
}

// filterPackages learns from an index where the archives are, and applies min_age to it.
func (x *exchange) filterPackages(r *http.Response) error {
	p := x.api.packages
	r.Header.Del("Accept-Ranges")
	if r.StatusCode == http.StatusUnauthorized { // a client would ask the agent for a password
		return x.api.wantsLogin(p.table())
	} else if !x.wanted.IsIndex || r.StatusCode != http.StatusOK || r.Request.Method != http.MethodGet || p.kind == registry.Npm && p.minAge == 0 {
		return nil
	}
	defer r.Body.Close()
	page, err := x.held.read(x.request.Context(), r.Body, maxBody)
	if err != nil {
		return fmt.Errorf("its list of versions cannot be read: %w", err)
	}
	for _, host := range p.kind.Storage(page) {
		x.gateway.origins.addStorage(p, host)
	}
	if p.kind == registry.Cargo { // with this, it would want a token of its own
		page = bytes.ReplaceAll(page, []byte(`"auth-required"`), []byte(`"gateway-logs-in"`))
	} else if p.minAge != 0 && !p.exempts(x.wanted.Name) {
		page, err = x.hideNew(page)
		r.Header.Del("Etag")
		r.Header.Del("Last-Modified")
		r.Header.Set("Cache-Control", "no-store")
	}
	replaceBody(r, page)
	return err
}

func replaceBody(r *http.Response, body []byte) {
	r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	r.Header.Set("Content-Length", strconv.Itoa(len(body)))
}
