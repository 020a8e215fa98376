package gateway

import (
	"cmp"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/pattern"
)

// keyVariable matches a provider's or an agent's name and then a word for a secret. Google's name
// alone is not enough, since it has keys for much besides models.
var keyVariable = pattern.Lazy(`(?i)(^|_)(ANTHROPIC|CLAUDE|OPENAI|CHATGPT|CODEX|GEMINI|OPENCODE|OPENROUTER|BEDROCK|GOOGLE_(AI|GENAI|GENERATIVE|VERTEX))(_\w+)?_(API)?(KEY|TOKEN|SECRET|HEADERS)(_?[0-9]+)?$` +
	`|^(GOOGLE_(CLOUD_)?(API_KEY|ACCESS_TOKEN)|AWS_BEARER_TOKEN_BEDROCK|OPENCODE_AUTH_CONTENT)$`)

// IsKeyVariable reports whether people keep a key to models in a variable of this name.
func IsKeyVariable(name string) bool {
	// Most names end otherwise, and then the pattern need not be compiled.
	upper := strings.ToUpper(name)
	return slices.ContainsFunc([]string{"KEY", "TOKEN", "SECRET", "HEADERS", "AUTH_CONTENT"}, func(word string) bool { return strings.Contains(upper, word) }) &&
		keyVariable().MatchString(name)
}

// WithoutKeys returns the entries of env that hold no key to models.
func WithoutKeys(env []string) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return IsKeyVariable(name)
	})
}

// Exported is what the user's environment has for a known API.
type Exported struct {
	API string
	// KeyVariable and URLVariable are empty if no such variable is set.
	KeyVariable, URLVariable string

	key, address string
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
	p, e := presets[apiName], Exported{API: apiName}
	e.URLVariable, e.address = first(append([]string{p.urlEnv}, p.olderURLEnv...))
	names := p.keyEnv
	if e.URLVariable != "" && apiName == "anthropic" {
		names = append([]string{bearerEnv}, names...)
	}
	e.KeyVariable, e.key = first(names)
	return e
}

// Redirection is an address from the environment, to which the key beside it would be sent.
type Redirection struct {
	Exported
	URL string
}

// Redirections returns those that lead off this machine. A project's files can set such a
// variable, so the user must have agreed to each before the gateway serves a call.
func (g *Gateway) Redirections() (all []Redirection) {
	for _, a := range g.apis {
		if a.redirection != nil {
			all = append(all, *a.redirection)
		}
	}
	slices.SortFunc(all, func(a, b Redirection) int { return cmp.Compare(a.API, b.API) })
	return all
}

// followExported points the API at the address that is exported beside its key, if that is where
// the key comes from and the configuration names no address.
func (a *api) followExported(e Exported, settings config.API, p preset) error {
	if e.URLVariable == "" || settings.Upstream != "" || settings.KeyFile != "" || a.login != nil {
		return nil
	}
	// OpenAI's clients take the version to be part of the address. Some of the others' do so too.
	address := strings.TrimRight(e.address, "/")
	a.dropsVersion = p.urlSuffix != "" && !strings.HasSuffix(address, p.urlSuffix)
	if !a.dropsVersion {
		address = strings.TrimSuffix(strings.TrimSuffix(address, "/v1"), "/v1beta")
	}
	u, err := url.Parse(address)
	isLocal := err == nil && isThisMachine(u.Hostname())
	if err == nil && u.Scheme == "http" && !isLocal {
		return failure.Hint(fmt.Errorf("%s would have %s sent unencrypted to another machine", e.URLVariable, e.KeyVariable),
			"use https, or unset the variable; upstream in %s also takes a private address", a.table())
	}
	a.upstream, err = parseUpstream(address)
	if err != nil {
		return failure.Hint(fmt.Errorf(`%s is not a URL like "https://api.example.com"`, e.URLVariable), "correct it, or unset it")
	}
	if address == p.upstream {
		a.dropsVersion = false
	} else if !isLocal {
		a.redirection = &Redirection{e, a.upstream.String()}
	}
	return nil
}

// isThisMachine leaves out the names below localhost, which a resolver may send elsewhere.
func isThisMachine(host string) bool {
	address, _ := netip.ParseAddr(host)
	return address.IsLoopback() || address.IsUnspecified() || host == "localhost"
}
