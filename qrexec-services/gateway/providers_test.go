package gateway

import (
	"context"
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/hosts"
)

func TestNobodyIsAskedAboutAProvidersHost(t *testing.T) {
	var profile config.Profile
	profile.Gateway.Unlisted, profile.Gateway.Allow = config.Unlisted(config.Ask), []string{"us.api.openai.com"}
	profile.Gateway.API = map[string]config.API{"own": {Upstream: "https://models.example.com/api", Paths: []string{"/v1/*"}}}
	g, err := New(profile, func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	g.Ask = func(context.Context, approve.Question) (approve.Answer, error) { return approve.Once, nil }
	for text, api := range map[string]string{
		"api.anthropic.com:443": "anthropic", "eu.api.openai.com:443": "openai", "chatgpt.com:80": "openai",
		"generativelanguage.googleapis.com:443": "gemini", "models.example.com:80": "own",
		"us.api.openai.com:443": "", "notchatgpt.com:443": "", "models.example.com:22": "",
	} {
		d, _ := hosts.Parse(text)
		if _, err := g.decide(t.Context(), d); (err == nil) != (api == "") || err != nil && !strings.Contains(err.Error(), "the gateway.api."+api+" table") {
			t.Errorf("%s: got %v, want advice about %q", d, err, api)
		}
	}
}
