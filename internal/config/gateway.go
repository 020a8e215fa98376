package config

import (
	"fmt"
	"strconv"
)

// Gateway is [profile.NAME.gateway]. Package gateway checks the entries of Allow and API.
type Gateway struct {
	Allow    []string            `toml:"allow"`
	Unlisted Unlisted            `toml:"unlisted"`
	MaxCall  Duration            `toml:"max_call"`
	MaxCalls Count               `toml:"max_calls"`
	Idle     Duration            `toml:"idle"`
	API      map[string]API      `toml:"api"`
	Git      []GitRule           `toml:"git"`
	Registry map[string]Registry `toml:"registry"`

	// ProviderTools is for the APIs with a format that do not set their own.
	ProviderTools ProviderTools `toml:"provider_tools"`

	UpstreamProxy string   `toml:"upstream_proxy"`
	ProxyKeyFile  Path     `toml:"proxy_key_file"`
	Direct        []string `toml:"direct"`
	CAFile        Path     `toml:"ca_file"`
}

// GitRule is one [[profile.NAME.gateway.git]].
type GitRule struct {
	Repo    string   `toml:"repo"`
	KeyFile Path     `toml:"key_file"`
	User    string   `toml:"user"`
	Push    []string `toml:"push"`
	// Overwrite lets a push move a branch whose tip the profile has not pushed.
	Overwrite    bool `toml:"overwrite"`
	PullRequests bool `toml:"pull_requests"`
}

// Registry is [profile.NAME.gateway.registry.KIND].
type Registry struct {
	Upstream []string `toml:"upstream"`
	// KeyFile and User are only for the upstream KeyFor.
	KeyFile Path     `toml:"key_file"`
	KeyFor  string   `toml:"key_for"`
	User    string   `toml:"user"`
	MinAge  Duration `toml:"min_age"`
	// Exempt has patterns for NAME or NAME@VERSION, which count as if a lock file had them.
	Exempt []string `toml:"exempt"`
}

// KeyFiles returns the files that hold the gateway's secrets. Some entries are empty.
func (g Gateway) KeyFiles() []Path {
	files := []Path{g.ProxyKeyFile}
	for _, rule := range g.Git {
		files = append(files, rule.KeyFile)
	}
	for _, api := range g.API {
		files = append(files, api.KeyFile)
	}
	for _, registry := range g.Registry {
		files = append(files, registry.KeyFile)
	}
	return files
}

// Unlisted is Ask or Deny.
type Unlisted Action

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Unlisted) UnmarshalText(text []byte) error {
	return oneOf(u, string(text), "a choice for unlisted hosts", string(Ask), string(Deny))
}

// API is [profile.NAME.gateway.api.API].
type API struct {
	KeyFile    Path     `toml:"key_file"`
	KeyCommand []string `toml:"key_command"`
	// Key is that of one of the user's MCP servers.
	Key      string   `toml:"-"`
	Upstream string   `toml:"upstream"`
	Header   string   `toml:"header"`
	Paths    []string `toml:"paths"`
	URLEnv   Variable `toml:"url_env"`
	KeyEnv   Variable `toml:"key_env"`

	Intercept bool   `toml:"intercept"`
	Login     Login  `toml:"login"`
	LoginURL  string `toml:"login_url"`

	Format          Format        `toml:"format"`
	ProviderTools   ProviderTools `toml:"provider_tools"`
	MaxRequests     Amount        `toml:"max_requests"`
	MaxTokens       Amount        `toml:"max_tokens"`
	MaxTokensPerDay Amount        `toml:"max_tokens_per_day"`
}

// HasOwnKey reports whether the table says where the key comes from, so that no variable counts.
func (a API) HasOwnKey() bool { return a.KeyFile != "" || a.Login != "" || len(a.KeyCommand) > 0 }

// Amount is a positive whole number that can be larger than a Count.
type Amount int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Amount) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || n < 1 {
		return fmt.Errorf("%q is not a count: write a whole number above zero", text)
	}
	*a = Amount(n)
	return nil
}

// Login is a kind of subscription that the gateway logs in to.
type Login string

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Login) UnmarshalText(text []byte) error {
	return oneOf(l, string(text), "a kind of login", "chatgpt")
}

// Format names the API whose calls another API imitates.
type Format string

// UnmarshalText implements encoding.TextUnmarshaler.
func (f *Format) UnmarshalText(text []byte) error {
	return oneOf(f, string(text), "a format of model calls", "anthropic", "openai", "gemini")
}

// ProviderTools says which of the provider's own tools a request may ask for.
type ProviderTools string

// The values of ProviderTools.
const (
	AllTools    ProviderTools = "all"
	SearchTools ProviderTools = "search"
	NoTools     ProviderTools = "none"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *ProviderTools) UnmarshalText(text []byte) error {
	return oneOf(t, string(text), "a choice of provider tools", string(AllTools), string(SearchTools), string(NoTools))
}
