package gateway

import (
	"fmt"
	"net/url"
	"strings"

	"qubicle/internal/config"
	"qubicle/qrexec-services/gateway/chatgpt"
)

// ProviderAt returns the name of the model API whose own host d is, or "". It knows the built-in
// providers, and the given tables. No hint or prompt may offer to allow such a host, because
// the agent could call it with a key of its own, past every check.
func ProviderAt(d Destination, apis map[string]config.API) string {
	isWithin := func(address string) bool {
		u, _ := url.Parse(address) // it is a constant
		return strings.HasSuffix("."+d.Host, "."+u.Host)
	}
	if isWithin(chatgpt.Upstream) {
		return "openai"
	}
	for name, p := range presets {
		if isWithin(p.upstream) {
			return name
		}
	}
	for name, settings := range apis {
		_, known := presets[name]
		if u, err := parseUpstream(settings.Upstream); err == nil && (known || settings.Format != "" || !settings.Intercept) {
			if upstream, _ := ParseDestination(hostAndPort(u)); upstream.Rule() == d.Rule() { // parseUpstream has checked it
				return name
			}
		}
	}
	return ""
}

// ProviderAdvice says what to do instead of allowing the host of that API.
func ProviderAdvice(api string) string {
	return fmt.Sprintf("it is a model provider's own host, where an agent could use another key unchecked; "+
		"for model calls, use the URL that the gateway.api.%s table gives the guest", api)
}

// providerAt is ProviderAt for the upstreams that are in use, wherever they were set.
func (g *Gateway) providerAt(d Destination) string {
	apis := map[string]config.API{}
	for name, a := range g.apis {
		apis[name] = config.API{Upstream: a.upstream.String(), Format: config.Format(a.format), Intercept: a.intercepted}
	}
	return ProviderAt(d, apis)
}
