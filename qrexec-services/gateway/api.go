package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/plaintext"
	"qubicle/internal/syntax"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/gateway/chatgpt"
	"qubicle/qrexec-services/gateway/modelcall"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/qrexec-services/provider"
)

// api is one upstream whose key we add.
type api struct {
	gatewayproto.Offer
	upstream *url.URL
	// dropped is the start of the guest's paths that the upstream's lack.
	dropped string
	// redirected is set if the upstream comes from the environment, and needs the user's consent.
	redirected bool
	// basic, if set, is the key together with a user's name, encoded for the header.
	header, key, basic string
	inPath             []string
	// sent is the secret that was sent last.
	sent atomic.Pointer[secret]
	// login or a key command may take the place of a key.
	login      *chatgpt.Login
	hasCommand bool
	paths      []pathRule

	intercepted bool
	// repo is set for a git rule. isOpen is set for the rest of a host that is also in allow.
	repo   *repository
	isOpen bool
	// pulls is set for a forge's GraphQL endpoint, and has the rules of the repositories that it is for.
	pulls []*api
	// packages is set for a registry. One that isBare takes its key with no scheme. A host isStorage if only an index has named it.
	packages          *packages
	isBare, isStorage bool

	// format is empty for an API that is not known to serve models.
	format modelcall.Format
	tools  config.ProviderTools
	budget *budget.Budget
}

func (a *api) table() string { return "the profile's gateway.api." + a.Name + " table" }

func (g *Gateway) newAPI(apiName string, settings config.API, getenv func(string) string) (*api, error) {
	p, known := provider.Find(apiName, settings)
	switch {
	case !known && (!syntax.IsProfile(apiName) || settings.Upstream == "" || len(settings.Paths)+len(p.Paths) == 0):
		return nil, failure.Hint(fmt.Errorf("%q is no known API, and lacks upstream or paths", apiName),
			"the known ones are %s; another needs a plain name, upstream and paths", strings.Join(slices.Sorted(maps.Keys(provider.Presets)), ", "))
	case len(settings.KeyCommand) > 0 && (settings.KeyFile != "" || settings.Login != ""):
		return nil, failure.Hint(errors.New("key_command does not go with key_file or login"), "keep one of them")
	}
	a := &api{
		Offer: gatewayproto.Offer{
			Name: apiName, URLEnv: cmp.Or(string(settings.URLEnv), p.URLEnv), URLSuffix: p.URLSuffix, KeyEnv: cmp.Or(string(settings.KeyEnv), p.KeyEnv[0]),
		},
		header: cmp.Or(settings.Header, p.Header), intercepted: settings.Intercept, dropped: p.Dropped, hasCommand: len(settings.KeyCommand) > 0,
	}
	if settings.Login != "" {
		var err error
		a.login, err = g.newLogin(apiName, settings)
		if err != nil {
			return nil, err
		}
		p.Upstream, p.Paths, a.dropped = provider.LoginUpstream, provider.LoginPaths, "/v1"
	}
	entries := settings.Paths
	if entries == nil {
		entries = p.Paths
	}
	for _, entry := range entries {
		r, err := a.parsePathRule(entry, p.ColonVerbs)
		if err != nil {
			return nil, err
		}
		a.paths = append(a.paths, r)
	}
	if !httpguts.ValidHeaderFieldName(a.header) {
		return nil, errors.New(`header takes a header's name alone, like "Authorization" or "X-Api-Key"`)
	}
	var exported provider.Exported
	if known && !settings.HasOwnKey() {
		exported = provider.FindExported(apiName, getenv)
	}
	if p.Hosts != "" && settings.Upstream == "" && (exported.URLVariable == "" || exported.Key == "" || p.Dropped != "") {
		return nil, failure.Hint(fmt.Errorf("%s needs an address and a bearer token", apiName),
			"under [profile.%s.gateway.api.%s], set upstream = %q, and key_file or key_command", g.profile.Name, apiName, p.Upstream)
	}
	var err error
	a.upstream, err = hosts.ParseUpstream(cmp.Or(settings.Upstream, p.Upstream))
	if err == nil && !a.isRenewed() {
		a.key, err = findKey(settings, exported)
	}
	if err == nil {
		err = a.followExported(exported, settings, p)
	}
	if err != nil {
		return nil, err
	}
	if p.Dropped == provider.MCPPath && strings.HasSuffix(settings.Upstream, "/") { // or the server would redirect
		a.upstream = a.upstream.JoinPath("/")
	}
	if p.Dropped == provider.MCPPath { // whose address may have a token in it
		a.inPath = slices.DeleteFunc(strings.Split(a.upstream.Path, "/"), func(segment string) bool { return len(segment) < 2*minSecret })
		a.sent.Store(&secret{mask: newMask(a.inPath...)})
	}
	if p.Switch != "" && slices.ContainsFunc(slices.Collect(maps.Values(g.apis)), func(other *api) bool { return other.Env != nil }) {
		return nil, failure.Hint(errors.New("Claude Code can use only one cloud"), "give each a profile of its own") //nolint:staticcheck // it is a name
	} else if p.Switch != "" {
		a.Env = append([]string{p.Switch + "=1"}, p.Env...)
	}
	if labels := strings.Split(a.upstream.Host, "."); known && apiName == "bedrock" && len(labels) > 2 && strings.HasPrefix(labels[0], "bedrock") {
		a.Env = append(a.Env, p.PlaceEnv+"="+labels[1]) // by which the agent names its models
	}
	if exported.KeyVariable == provider.BearerEnv {
		a.header = cmp.Or(settings.Header, "Authorization")
	}
	if apiName == "anthropic" && strings.HasPrefix(a.key, provider.SubscriptionPrefix) {
		a.header, a.KeyEnv = "Authorization", provider.SubscriptionEnv
	}
	return a, a.setLimits(settings, g.profile, known, p)
}

// isRenewed reports whether the secret can be had anew when the upstream has refused it.
func (a *api) isRenewed() bool { return a.login != nil || a.hasCommand }

func (a *api) setLimits(settings config.API, profile config.Profile, known bool, p provider.Preset) error {
	a.format, a.tools = modelcall.Format(settings.Format), cmp.Or(settings.ProviderTools, config.AllTools)
	if known {
		a.format = cmp.Or(a.format, modelcall.Format(cmp.Or(p.Format, a.Name)))
	}
	if a.format != "" {
		a.tools = cmp.Or(settings.ProviderTools, profile.Gateway.ProviderTools, config.SearchTools)
	}
	limits := budget.Limits{Requests: int64(settings.MaxRequests), Tokens: int64(settings.MaxTokens), TokensPerDay: int64(settings.MaxTokensPerDay)}
	if limits != (budget.Limits{}) {
		a.budget = &budget.Budget{Limits: limits, Name: profile.Name + "." + a.Name, Table: a.table()}
	}
	if a.format == "" && a.isStrict() {
		return failure.Hint(errors.New("provider_tools and limits on tokens need to know how this API's calls are written"),
			`add format = "anthropic", "openai" or "gemini"`)
	}
	return nil
}

func (g *Gateway) newLogin(apiName string, settings config.API) (*chatgpt.Login, error) {
	if apiName != "openai" || settings.KeyFile != "" || settings.Intercept {
		return nil, errors.New("login works only for the API openai, with no key_file and no intercept")
	}
	issuer, err := hosts.ParseUpstream(cmp.Or(settings.LoginURL, chatgpt.Issuer))
	if err != nil {
		return nil, fmt.Errorf("login_url: %w", err)
	}
	return &chatgpt.Login{Issuer: issuer.String(), Transport: g.upstream}, nil
}

// Login returns the profile's ChatGPT login, or nil.
func (g *Gateway) Login() *chatgpt.Login {
	if a := g.apis["openai"]; a != nil {
		return a.login
	}
	return nil
}

// findKey returns the API key. A custom upstream, such as a local model, may have none.
func findKey(settings config.API, exported provider.Exported) (key string, err error) {
	key = cmp.Or(settings.Key, exported.Key)
	if settings.KeyFile != "" {
		key, err = readSecret(settings.KeyFile)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("key_file: %w", err)
	case err != nil:
		return "", err
	case key == "" && (settings.KeyFile != "" || settings.Upstream == ""):
		return "", failure.Hint(errors.New("this API has no key"), "put it in a file that only you can read, and name that in key_file; or name a program that prints it in key_command")
	}
	return key, provider.CheckKey(key)
}

func readSecret(path config.Path) (string, error) {
	file := xdg.Expand(string(path))
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.Mode().Perm()&0o077 != 0 {
		return "", failure.Hint(fmt.Errorf("others can read %s", file), "chmod 600 %s", file)
	}
	text, err := io.ReadAll(io.LimitReader(f, provider.MaxKey))
	return strings.TrimSpace(plaintext.Clean(text)), err
}
