package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"

	"qubicle/internal/config"
	"qubicle/internal/configfile"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/xdg"
)

const maxKey = 8 << 10

// Offer tells the guest which variables point programs at an API.
type Offer struct {
	Name      string `json:"name"`
	URLEnv    string `json:"url_env"`
	URLSuffix string `json:"url_suffix,omitempty"`
	KeyEnv    string `json:"key_env"`
}

// api is one upstream whose key we add.
type api struct {
	Offer
	upstream    *url.URL
	header, key string
	paths       []pathRule
}

func newAPI(apiName string, settings config.API, getenv func(string) string) (*api, error) {
	p, known := presets[apiName]
	if !known {
		if !syntax.IsProfile(apiName) || settings.Upstream == "" || len(settings.Paths) == 0 {
			return nil, failure.Hint(fmt.Errorf("%q is no known API, and lacks upstream or paths", apiName),
				"the known ones are anthropic, openai and gemini; another needs a plain name, upstream and paths")
		}
		stem := strings.ToUpper(strings.ReplaceAll(apiName, "-", "_"))
		p = preset{header: "Authorization", urlEnv: stem + "_BASE_URL", keyEnv: []string{stem + "_API_KEY"}}
	}
	a := &api{
		Offer:  Offer{apiName, cmp.Or(string(settings.URLEnv), p.urlEnv), p.urlSuffix, cmp.Or(string(settings.KeyEnv), p.keyEnv[0])},
		header: cmp.Or(settings.Header, p.header),
	}
	entries := settings.Paths
	if entries == nil {
		entries = p.paths
	}
	for _, entry := range entries {
		r, err := parsePathRule(entry, p.colonVerbs)
		if err != nil {
			return nil, err
		}
		a.paths = append(a.paths, r)
	}
	if !httpguts.ValidHeaderFieldName(a.header) {
		return nil, errors.New(`header takes a header's name alone, like "Authorization" or "X-Api-Key"`)
	}
	var err error
	a.upstream, err = parseUpstream(cmp.Or(settings.Upstream, p.upstream))
	if err != nil {
		return nil, err
	}
	a.key, err = findKey(settings, p, known, getenv)
	if err != nil {
		return nil, err
	}
	if apiName == "anthropic" && strings.HasPrefix(a.key, subscriptionPrefix) {
		a.header, a.KeyEnv = "Authorization", subscriptionEnv
	}
	return a, nil
}

func parseUpstream(text string) (*url.URL, error) {
	u, err := url.Parse(strings.TrimRight(strings.TrimSpace(text), "/"))
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New(`upstream is not a URL like "https://api.example.com"`)
	}
	address, notAddress := netip.ParseAddr(u.Hostname())
	if u.Scheme == "http" && u.Hostname() != "localhost" && (notAddress != nil || public(address)) {
		return nil, failure.Hint(errors.New("upstream would send the key unencrypted"), "use https, or a local address")
	}
	return u, nil
}

// findKey returns the API key. A custom upstream, such as a local model, may have none.
func findKey(settings config.API, p preset, known bool, getenv func(string) string) (key string, err error) {
	if settings.KeyFile != "" {
		key, err = readKey(xdg.Expand(string(settings.KeyFile)))
	} else if known {
		for _, variable := range p.keyEnv {
			key = cmp.Or(key, strings.TrimSpace(getenv(variable)))
		}
	}
	switch {
	case err != nil:
		return "", err
	case key == "" && (settings.KeyFile != "" || settings.Upstream == ""):
		return "", failure.Hint(errors.New("this API has no key"), "put it in a file that only you can read, and name that in key_file")
	case strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }):
		return "", errors.New("the key holds spaces, quotes or several lines: give the key alone")
	}
	return key, nil
}

func readKey(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", fmt.Errorf("key_file: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || info.Mode().Perm()&0o077 != 0 {
		return "", failure.Hint(fmt.Errorf("others can read %s", file), "chmod 600 %s", file)
	}
	text, err := io.ReadAll(io.LimitReader(f, maxKey))
	return strings.TrimSpace(configfile.Decode(text)), err
}
