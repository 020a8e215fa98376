package gateway

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"qubicle/test/harness"
)

const callModel = ` -- sh -c 'curl -s $ANTHROPIC_BASE_URL/v1/messages -d "{\"model\": \"m\"}"'`

// reportKey is a provider that says where it was called, and whether with the user's key.
func reportKey(out http.ResponseWriter, r *http.Request) {
	fmt.Fprintln(out, r.URL.Path, r.Header.Get("X-Api-Key") == harness.APIKey)
}

func TestAnExportedAddressOnLoopbackIsFollowed(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	internet := w.WithInternet()
	internet.Configure("")
	server := httptest.NewServer(http.HandlerFunc(reportKey))
	defer server.Close()
	w.Env = append(w.Env, "ANTHROPIC_API_KEY="+harness.APIKey, "ANTHROPIC_BASE_URL="+server.URL+"/proxy")
	harness.Equal(t, w.Sh("qubicle run --agent claude"+callModel), "/proxy/v1/messages true\n")
	harness.Equal(t, internet.Asked.String(), "")

	internet.Configure("[profile.default.gateway.api.anthropic]\nkey_file = \"~/key\"\n")
	w.Start("qubicle run"+callModel).Exits(0, "ANTHROPIC_BASE_URL is ignored, because a stored key or login never follows it")
	harness.Equal(t, internet.Asked.String(), "api.anthropic.com:443\n")
}

func TestANewExportedAddressNeedsOneYes(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	internet := w.WithInternet()
	internet.ServeTLS("example.com", http.HandlerFunc(reportKey))
	internet.Configure("[profile.default.gateway.api.anthropic]\n")
	w.Env = append(w.Env, "ANTHROPIC_API_KEY="+harness.APIKey, "ANTHROPIC_BASE_URL=https://example.com/mine")
	const refused = "ANTHROPIC_BASE_URL would send ANTHROPIC_API_KEY to https://example.com/mine, and you have not agreed to that"
	for _, command := range []string{"run", "run -d", "exec", "exec --session s"} {
		w.Start("qubicle "+command+callModel).Exits(126, refused, "nobody to ask", "set upstream")
	}
	w.Start("ANTHROPIC_BASE_URL=http://example.com qubicle run"+callModel).Exits(125, "sent unencrypted")

	notifier := w.WithNotifier()
	p := w.Start("qubicle run" + callModel)
	harness.Contains(t, notifier.Answer("deny").Body, "key: ANTHROPIC_API_KEY", "https://example.com/mine")
	p.Exits(126, refused, "said no")
	harness.Equal(t, internet.Asked.String(), "")

	w.EndRefusalPause()
	p = w.Start("qubicle run" + callModel + "; qubicle exec" + callModel)
	notifier.Answer("once")
	p.Exits(0)
	harness.Equal(t, p.Stdout.String(), "/mine/v1/messages true\n/mine/v1/messages true\n")

	p = w.Start("ANTHROPIC_BASE_URL=https://example.com/other qubicle run -d --count 2 --name both" + callModel + "; qubicle wait both")
	harness.Contains(t, notifier.Answer("once").Body, "https://example.com/other")
	p.Exits(0)
}
