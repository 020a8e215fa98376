// Package provider has what is known of the model providers: their hosts, paths and variables.
package provider

import (
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/hosts"
)

// At returns the name of the model API whose own host d is, or "". It knows the built-in
// providers, and the given tables. No hint or prompt may offer to allow such a host, because
// the agent could call it with a key of its own, past every check.
func At(d hosts.Destination, apis map[string]config.API) string {
	isWithin := func(address string) bool {
		u, _ := url.Parse(address) // it is a constant
		return strings.HasSuffix("."+d.Host, "."+u.Host)
	}
	if isWithin(LoginUpstream) {
		return "openai"
	}
	for name, p := range Presets {
		if isCloud, _ := path.Match(p.Hosts, d.Host); p.Hosts != "" && isCloud || p.Hosts == "" && isWithin(p.Upstream) {
			return name
		}
	}
	for name, settings := range apis {
		_, known := Presets[name]
		if u, err := hosts.ParseUpstream(settings.Upstream); err == nil && (known || settings.Format != "" || !settings.Intercept) {
			if upstream, _ := hosts.Parse(hosts.OfURL(u)); upstream.Rule() == d.Rule() { // hosts.ParseUpstream has checked it
				return name
			}
		}
	}
	return ""
}

// Advice says what to do instead of allowing the host of that API.
func Advice(api string) string {
	return fmt.Sprintf("it is a model provider's own host, where an agent could use another key unchecked; "+
		"for model calls, use the URL that the gateway.api.%s table gives the guest", api)
}

// Exported is what the user's environment has for a known API.
type Exported struct {
	// KeyVariable and URLVariable are empty if no such variable is set.
	KeyVariable, URLVariable string
	Key, Address             string
}

// FindExported looks the usual variables of an API up.
func FindExported(apiName string, getenv func(string) string) Exported {
	first := func(names []string) (name, value string) {
		for _, name := range names {
			if value := strings.TrimSpace(getenv(name)); value != "" {
				return name, value
			}
		}
		return "", ""
	}
	p, e := Presets[apiName], Exported{}
	e.URLVariable, e.Address = first(append([]string{p.URLEnv}, p.olderURLEnv...))
	if place := getenv(p.PlaceEnv); e.URLVariable == "" && place != "" && (syntax.Alphanumeric + "-").Matches(place) {
		e.URLVariable, e.Address = p.PlaceEnv, strings.Replace(p.Upstream, p.Place, place, 1)
	}
	names := p.KeyEnv
	if e.URLVariable != "" && apiName == "anthropic" {
		names = append([]string{BearerEnv}, names...)
	}
	e.KeyVariable, e.Key = first(names)
	return e
}

// IsChosen reports whether the user's variables ask for an API. A cloud has a switch, and any other is chosen by its key.
func IsChosen(apiName string, getenv func(string) string) bool {
	if name := Presets[apiName].Switch; name != "" {
		return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(getenv(name)))
	}
	return FindExported(apiName, getenv).KeyVariable != ""
}
