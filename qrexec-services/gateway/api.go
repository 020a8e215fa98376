package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"sync"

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

const maxKey = 8 << 10

// api is one upstream whose key we add.
type api struct {
	gatewayproto.Offer
	upstream *url.URL
	// dropsVersion is set if the upstream's paths lack the /v1.
	dropsVersion bool
	// redirected is set if the upstream comes from the environment, and needs the user's consent.
	redirected bool
	// basic, if set, is the key together with a user's name, encoded for the header.
	header, key, basic string
	// keyMask is made at the first request.
	keyMask     mask
	keyMaskOnce sync.Once
	// login, if set, takes the place of a key.
	login *chatgpt.Login
	paths []pathRule

	intercepted bool
	// repo is set for a git rule. isOpen is set for the rest of a host that is also in allow.
	repo   *repository
	isOpen bool

	// format is empty for an API that is not known to serve models.
	format modelcall.Format
	tools  config.ProviderTools
	budget *budget.Budget
}

func (a *api) table() string { return "the profile's gateway.api." + a.Name + " table" }

func (g *Gateway) newAPI(apiName string, settings config.API, getenv func(string) string) (*api, error) {
	p, known := provider.Presets[apiName]
	if !known {
		if !syntax.IsProfile(apiName) || settings.Upstream == "" || len(settings.Paths) == 0 {
			return nil, failure.Hint(fmt.Errorf("%q is no known API, and lacks upstream or paths", apiName),
				"the known ones are anthropic, openai and gemini; another needs a plain name, upstream and paths")
		}
		stem := strings.ToUpper(strings.ReplaceAll(apiName, "-", "_"))
		p = provider.Preset{Header: "Authorization", URLEnv: stem + "_BASE_URL", KeyEnv: []string{stem + "_API_KEY"}}
	}
	a := &api{
		Offer: gatewayproto.Offer{
			Name: apiName, URLEnv: cmp.Or(string(settings.URLEnv), p.URLEnv), URLSuffix: p.URLSuffix, KeyEnv: cmp.Or(string(settings.KeyEnv), p.KeyEnv[0]),
		},
		header: cmp.Or(settings.Header, p.Header), intercepted: settings.Intercept,
	}
	if settings.Login != "" {
		var err error
		a.login, err = g.newLogin(apiName, settings)
		if err != nil {
			return nil, err
		}
		p.Upstream, p.Paths, a.dropsVersion = provider.LoginUpstream, provider.LoginPaths, true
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
	var err error
	a.upstream, err = hosts.ParseUpstream(cmp.Or(settings.Upstream, p.Upstream))
	exported := provider.FindExported(apiName, getenv)
	if err == nil && a.login == nil {
		a.key, err = findKey(settings, exported)
	}
	if err == nil {
		err = a.followExported(exported, settings, p)
	}
	if err != nil {
		return nil, err
	}
	if exported.KeyVariable == provider.BearerEnv && settings.KeyFile == "" {
		a.header = cmp.Or(settings.Header, "Authorization")
	}
	if apiName == "anthropic" && strings.HasPrefix(a.key, provider.SubscriptionPrefix) {
		a.header, a.KeyEnv = "Authorization", provider.SubscriptionEnv
	}
	return a, a.setLimits(settings, g.profile, known)
}

func (a *api) setLimits(settings config.API, profile config.Profile, known bool) error {
	a.format, a.tools = modelcall.Format(settings.Format), cmp.Or(settings.ProviderTools, config.AllTools)
	if known {
		a.format = cmp.Or(a.format, modelcall.Format(a.Name))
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
	key = exported.Key
	if settings.KeyFile != "" {
		key, err = readSecret(settings.KeyFile)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("key_file: %w", err)
	case err != nil:
		return "", err
	case key == "" && (settings.KeyFile != "" || settings.Upstream == ""):
		return "", failure.Hint(errors.New("this API has no key"), "put it in a file that only you can read, and name that in key_file")
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }):
		return "", errors.New("the key holds spaces, quotes or several lines: give the key alone")
	}
	return key, nil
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
	text, err := io.ReadAll(io.LimitReader(f, maxKey))
	return strings.TrimSpace(plaintext.Clean(text)), err
}
