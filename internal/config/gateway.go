package config

// Gateway is [profile.NAME.gateway]. Package gateway checks the entries of Allow and API.
type Gateway struct {
	Allow    []string       `toml:"allow"`
	Unlisted Unlisted       `toml:"unlisted"`
	MaxCall  Duration       `toml:"max_call"`
	MaxCalls Count          `toml:"max_calls"`
	Idle     Duration       `toml:"idle"`
	API      map[string]API `toml:"api"`
}

// Unlisted is Ask or Deny.
type Unlisted Action

// UnmarshalText implements encoding.TextUnmarshaler.
func (u *Unlisted) UnmarshalText(text []byte) error {
	return oneOf(u, string(text), "a choice for unlisted hosts", string(Ask), string(Deny))
}

// API is [profile.NAME.gateway.api.API].
type API struct {
	KeyFile  Path     `toml:"key_file"`
	Upstream string   `toml:"upstream"`
	Header   string   `toml:"header"`
	Paths    []string `toml:"paths"`
	URLEnv   Variable `toml:"url_env"`
	KeyEnv   Variable `toml:"key_env"`
}
