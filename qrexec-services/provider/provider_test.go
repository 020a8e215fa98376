package provider

import (
	"testing"

	"qubicle/internal/config"
	"qubicle/qrexec-services/hosts"
)

func TestAtKnowsTheHostsOfModelAPIs(t *testing.T) {
	apis := map[string]config.API{
		"own":    {Upstream: "https://llm.example:8443/v1"},
		"forge":  {Upstream: "https://forge.example", Intercept: true},
		"models": {Upstream: "https://models.example", Intercept: true, Format: "openai"},
	}
	for address, want := range map[string]string{
		"api.anthropic.com:443": "anthropic", "EU.api.openai.com:80": "openai", "chatgpt.com:443": "openai",
		"notchatgpt.com:443": "", "api.openai.com.example:443": "",
		"llm.example:8443": "own", "llm.example:443": "", "forge.example:443": "", "models.example:443": "models",
	} {
		d, err := hosts.Parse(address)
		if got := At(d, apis); err != nil || got != want {
			t.Errorf("%s: got %q and %v, want %q", address, got, err, want)
		}
	}
}

func TestFindExportedKeepsAKeyWithItsProvider(t *testing.T) {
	for _, c := range []struct {
		api  string
		env  map[string]string
		want Exported
	}{
		{"anthropic", map[string]string{BearerEnv: "other"}, Exported{}},
		{"anthropic", map[string]string{BearerEnv: "other", "ANTHROPIC_API_KEY": "own", "ANTHROPIC_BASE_URL": "url"}, Exported{KeyVariable: BearerEnv, Key: "other", URLVariable: "ANTHROPIC_BASE_URL", Address: "url"}},
		{"openai", map[string]string{BearerEnv: "other", "OPENAI_API_BASE": "url"}, Exported{URLVariable: "OPENAI_API_BASE", Address: "url"}},
		{"openai", map[string]string{"OPENAI_API_KEY": " ", "CODEX_API_KEY": "key\n"}, Exported{KeyVariable: "CODEX_API_KEY", Key: "key"}},
	} {
		if got := FindExported(c.api, func(name string) string { return c.env[name] }); got != c.want {
			t.Errorf("%s with %v: got %+v, want %+v", c.api, c.env, got, c.want)
		}
	}
}
