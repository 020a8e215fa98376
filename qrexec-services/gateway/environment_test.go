package gateway

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"qubicle/internal/config"
)

func TestAnExportedKeyGoesToTheAddressBesideIt(t *testing.T) {
	keyFile := t.TempDir() + "/key"
	if err := os.WriteFile(keyFile, []byte("stored"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		api, env string
		settings config.API
		// want has the address of a call of /v1/x, the key's header, the key, and whether the user is asked.
		want string
	}{
		{api: "anthropic", env: "ANTHROPIC_API_KEY=k", want: "https://api.anthropic.com/v1/x X-Api-Key k"},
		{api: "anthropic", env: "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=https://api.anthropic.com/", want: "https://api.anthropic.com/v1/x X-Api-Key k"},
		{api: "anthropic", env: "ANTHROPIC_API_KEY=k ANTHROPIC_BASE_URL=http://localhost:4000/v1", want: "http://localhost:4000/v1/x X-Api-Key k"},
		{api: "anthropic", env: "ANTHROPIC_API_KEY=k ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BASE_URL=https://a.example/api", want: "https://a.example/api/v1/x Authorization t asks"},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=https://api.openai.com/v1", want: "https://api.openai.com/v1/x Authorization k"},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=http://[::1]:4000/v1/", want: "http://[::1]:4000/v1/x Authorization k"},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_API_BASE=https://a.example/v4", want: "https://a.example/v4/x Authorization k asks"},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=https://a.localhost/v1", want: "https://a.localhost/v1/x Authorization k asks"},
		{api: "gemini", env: "GEMINI_API_KEY=k GOOGLE_GEMINI_BASE_URL=https://a.example", want: "https://a.example/v1/x X-Goog-Api-Key k asks"},
		{
			api: "anthropic", env: "ANTHROPIC_AUTH_TOKEN=t ANTHROPIC_BASE_URL=http://127.0.0.1:1", settings: config.API{KeyFile: config.Path(keyFile)},
			want: "https://api.anthropic.com/v1/x X-Api-Key stored",
		},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=http://127.0.0.1:1", settings: config.API{Login: "chatgpt"}, want: "https://chatgpt.com/backend-api/codex/x Authorization "},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=http://127.0.0.1:1", settings: config.API{Upstream: "https://b.example"}, want: "https://b.example/v1/x Authorization k"},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=http://10.0.0.1/v1", want: "OPENAI_BASE_URL would have OPENAI_API_KEY sent unencrypted"},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=https://user:password@a.example", want: "OPENAI_BASE_URL is not a URL"},
		{api: "anthropic", env: "ANTHROPIC_AUTH_TOKEN=t", want: "this API has no key"},
		{api: "openai", env: "OPENAI_API_KEY=k OPENAI_BASE_URL=a.example", want: "OPENAI_BASE_URL is not a URL"},
	} {
		getenv := func(name string) string {
			_, rest, _ := strings.Cut(" "+c.env, " "+name+"=")
			value, _, _ := strings.Cut(rest, " ")
			return value
		}
		g, err := New(config.Profile{Gateway: config.Gateway{API: map[string]config.API{c.api: c.settings}}}, getenv)
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s: got %v, want %s", c.env, err, c.want)
			}
			continue
		}
		a := g.apis[c.api]
		r, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, "/v1/x", nil)
		(&exchange{api: a, path: parsePath(r.URL)}).rewrite(r)
		got := strings.Join([]string{r.URL.String(), a.header, a.key}, " ") + strings.Repeat(" asks", len(g.Redirections()))
		if got != c.want {
			t.Errorf("%s: got %s, want %s", c.env, got, c.want)
		}
	}
}
