package gateway

import (
	"fmt"
	"net/netip"
	"net/url"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
)

// Redirections returns the exported addresses that lead off this machine. A project's files can set
// such a variable, so the user must have agreed to each before the gateway serves a call.
func (g *Gateway) Redirections() map[string]string {
	addresses := map[string]string{}
	for name, a := range g.apis {
		if a.redirected {
			addresses[name] = a.upstream.String()
		}
	}
	return addresses
}

// followExported points the API at the address that is exported beside its key, if that is where
// the key comes from and the configuration names no address.
func (a *api) followExported(e provider.Exported, settings config.API, p provider.Preset) error {
	if e.URLVariable == "" || settings.Upstream != "" {
		return nil
	}
	// OpenAI's clients take the version to be part of the address. Some of the others' do so too.
	address := strings.TrimRight(e.Address, "/")
	dropsVersion := p.URLSuffix != "" && !strings.HasSuffix(address, p.URLSuffix)
	if !dropsVersion {
		address = strings.TrimSuffix(strings.TrimSuffix(address, "/v1"), "/v1beta")
	}
	u, err := url.Parse(address)
	isLocal := err == nil && isThisMachine(u.Hostname())
	if err == nil && u.Scheme == "http" && !isLocal {
		return failure.Hint(fmt.Errorf("%s would have %s sent unencrypted to another machine", e.URLVariable, e.KeyVariable),
			"use https, or unset the variable; upstream in %s also takes a private address", a.table())
	}
	a.upstream, err = hosts.ParseUpstream(address)
	if err != nil {
		return failure.Hint(fmt.Errorf(`%s is not a URL like "https://api.example.com"`, e.URLVariable), "correct it, or unset it")
	}
	if dropsVersion && address != p.Upstream {
		a.dropped = "/v1"
	}
	a.redirected = !isLocal && address != p.Upstream
	return nil
}

// isThisMachine leaves out the names below localhost, which a resolver may send elsewhere.
func isThisMachine(host string) bool {
	address, _ := netip.ParseAddr(host)
	return address.IsLoopback() || address.IsUnspecified() || host == "localhost"
}
