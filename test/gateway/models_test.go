package gateway

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"qubicle/test/harness"
)

// withModel serves the API anthropic. A reply has 100 input and 50 output tokens. One to a request with
// "slow" in it stops before its last event, until the guest hangs up.
func withModel(w *harness.World, settings string) (bodies *harness.Buffer) {
	bodies = &harness.Buffer{}
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(bodies, "%s%s\n", r.Header.Get("Content-Encoding"), body)
		fmt.Fprint(out, "event: message_start\ndata: {\"message\": {\"usage\": {\"input_tokens\": 60, \"cache_read_input_tokens\": 40, \"output_tokens\": 1}}}\n\n")
		out.(http.Flusher).Flush()
		if bytes.Contains(body, []byte("slow")) {
			<-r.Context().Done()
		}
		time.Sleep(20 * time.Millisecond)
		fmt.Fprint(out, "data: {\"usage\": {\"output_tokens\": 50}}\n\n")
	}))
	w.T.Cleanup(server.Close)
	w.ConfigureGateway(fmt.Sprintf("max_call = \"1s\"\n[profile.default.gateway.api.anthropic]\nupstream = %q\n%s\n", server.URL, settings))
	return bodies
}

// post defines a shell function that prints the status of a model call, and stores the reply in /tmp/reply.
const post = `post() { body=$1; shift; printf %s "$body" | ${FILTER:-cat} | curl -so /tmp/reply -w '%{http_code} ' --data-binary @- "$@" $ANTHROPIC_BASE_URL/v1/messages; }
`

func TestProviderTools(t *testing.T) {
	const search, fetch = `{"tools":[{"type":"web_search_20250305"}]}`, `{"tools":[{"name":"Bash"},{"type":"web_fetch_20250910"}]}`
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		for setting, want := range map[string]string{"all": "200 200 200 200 200 200 ", "search": "200 200 403 403 403 200 ", "none": "200 403 403 403 403 403 "} {
			bodies := withModel(w, fmt.Sprintf("provider_tools = %q", setting))
			w.Sh("sed -i /max_call/d $CONFIG")
			p := w.Start(`qubicle run $L -- sh -c "$@"`, post+`post '{ "model" : "m" }'; post $0; post $1; cat /tmp/reply >&2
				post '{"tools":[{"type":"web_fetch"}],"tools":[]}'; FILTER=gzip; post $1 -HContent-Encoding:gzip; post $0 -HContent-Encoding:gzip`, search, fetch)
			p.Exits(0, map[string]string{
				"all":    "the provider was asked to act outside the allow-list (anthropic: web_search_20250305, anthropic: web_fetch_20250910",
				"search": `set provider_tools = \"all\" in the profile's gateway.api.anthropic table`,
				"none":   `refused the request asks the provider for web_search_20250305; to allow that, set provider_tools = "search"`,
			}[setting])
			harness.Equal(t, p.Stdout.String(), want)
			if setting == "search" {
				harness.Equal(t, bodies.String(), "{ \"model\" : \"m\" }\n"+search+"\n"+search+"\n")
			}
		}
	})
}

// call reserves its size and its limit, which is 200 tokens in all.
const call = `'{"model":"m","max_tokens":160,"a":"1234"}'`

// cutShort defines a shell function that leaves a call once its reply has begun.
var cutShort = `cut() { rm -f /tmp/reply; post ` + strings.Replace(call, "1234", "slow", 1) + ` -N & until test -s /tmp/reply; do sleep 0.01; done; pkill -x curl; wait; }
`

func TestABudgetCannotBeDodged(t *testing.T) {
	for name, c := range map[string]struct {
		settings, script string
		forwarded        int
		said             string
	}{
		"requests":      {"max_requests = 3", `for i in $(seq 20); do post ` + call + ` & done; wait`, 3, "has made its 3 requests; to go on, raise max_requests"},
		"parallel":      {"max_tokens = 700", `for i in $(seq 20); do post ` + call + ` & done; wait`, 4, "has used 600 of 700 tokens"},
		"cut short":     {"max_tokens = 700", cutShort + `cut; cut; cut; post ` + call, 3, "raise max_tokens"},
		"no limit":      {"max_tokens = 300", `for i in $(seq 20); do post {} & done; wait`, 2, "raise max_tokens"},
		"calling again": {"max_requests = 1", `for i in 1 2 3 4 5; do post {}; sleep 0.7; done`, 1, "raise max_requests"},
	} {
		t.Run(name, func(t *testing.T) {
			harness.EachLayer(t, func(t *testing.T, w *harness.World) {
				bodies := withModel(w, c.settings)
				if name != "calling again" {
					w.Sh("sed -i /max_call/d $CONFIG")
				}
				p := w.Start(`qubicle run $L -- sh -c "$1; touch work"`, post+c.script)
				p.Exits(0, c.said, "1 file changed")
				harness.Contains(t, p.Stdout.String(), "402 ")
				// The end of a call can cut a request that has been counted.
				if forwarded := strings.Count(bodies.String(), "\n"); forwarded > 0 || name != "calling again" {
					harness.Equal(t, forwarded, c.forwarded)
				}
			})
		})
	}
}

func TestADailyBudgetSpansRuns(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		withModel(w, "max_requests = 2\nmax_tokens_per_day = 600")
		w.Sh("sed -i /max_call/d $CONFIG")
		const twice = `qubicle run $L -- sh -c "$1"`
		harness.Equal(t, w.Sh(twice, post+"post "+call+"; post "+call), "200 200 ")
		line := "model   anthropic m: 2 requests, 200 tokens in, 100 out\n"
		if strings.HasSuffix(t.Name(), "qubes") {
			line = strings.Replace(line, "\n", " (the guest's claim; the gateway's log has its own count)\n", 1)
		}
		harness.Contains(t, w.Sh("qubicle show; qubicle show --json"), line, `"input_tokens": 200`)
		w.Until(`qubicle log | grep -q 'usage api=anthropic input_tokens=200 model=m output_tokens=100 .*requests=2'`)
		p := w.Start(twice, post+"post "+call+"; post "+call)
		p.Exits(0, "the last 24 hours have used 450 of 600 tokens")
		harness.Equal(t, p.Stdout.String(), "200 402 ")

		w.Sh("echo damaged >~/.local/state/qubicle/budgets/default.anthropic.json")
		w.Start(twice, post+"post "+call).Exits(0, "cannot count the budget")
	})
}

func TestManyParallelCallsAndANotModifiedReply(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		var arrived sync.WaitGroup
		arrived.Add(60)
		withLocalAPI(w, func(out http.ResponseWriter, _ *http.Request) {
			arrived.Done()
			arrived.Wait()
			out.WriteHeader(http.StatusNotModified)
		})
		out := w.Sh(`qubicle run $L -- sh -c 'curl -s -Z --parallel-max 60 --parallel-immediate -w %{http_code} "$LOCAL_BASE_URL/v1/[1-60]"'`)
		harness.Equal(t, out, strings.Repeat("304", 60))
	})
}

func TestNoHintSuggestsAllowingAProvider(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.ConfigureGateway("[profile.default.gateway.api.own]\nupstream = \"https://models.example.com\"\npaths = [\"/v1/*\"]\n")
		out := w.Sh(`qubicle run $L -- sh -c 'touch work; curl -s http://api.anthropic.com http://models.example.com' 2>&1; qubicle show`)
		for _, refusal := range []string{"api.anthropic.com:80: it is a model provider's own host", "models.example.com:80: it is a model provider's own host"} {
			harness.Equal(t, strings.Count(out, refusal), 3) // to the agent, in the summary, and from show
		}
		harness.Equal(t, regexp.MustCompile(`.*\ballow\b.*`).FindString(out), "")
	})
}

func TestAChatGPTLogin(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		issuer := w.WithChatGPT(func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(out, r.URL.Path, r.Header["Chatgpt-Account-Id"], string(body))
		})
		w.Sh("mkdir ~/.codex; echo mine >~/.codex/auth.json")
		const calls = `qubicle run $L -- sh -c 'for i in $(seq $0); do curl -sS -d {} -H "ChatGPT-Account-ID: other" $OPENAI_BASE_URL/responses & done; wait; cat ~/.local/state/qubicle/logins/*; true' $1`
		harness.Contains(t, w.Sh(calls, "1"), "the gateway has no ChatGPT login; run qubicle login")
		harness.Contains(t, w.Sh("qubicle login"), "/codex/device and enter the code ABCD")

		// The first token is about to expire, and each refresh token works once.
		const answer = "/codex/responses [account] {}\n"
		harness.Equal(t, w.Sh(calls, "10"), strings.Repeat(answer, 10))
		harness.Equal(t, issuer.Generation.Load(), 2)

		issuer.Revoked.Store(2)
		harness.Equal(t, strings.TrimRight(w.Sh(calls, "1"), "*\n"), "rejected Bearer ") // it is too new to be refreshed
		w.Sh(`sed -i 's/"refreshed":"2/"refreshed":"1/' ~/.local/state/qubicle/logins/*`)
		harness.Equal(t, w.Sh(calls, "3"), strings.Repeat(answer, 3))
		harness.Equal(t, w.Sh("cat ~/.codex/auth.json; stat -c %a ~/.local/state/qubicle/logins/*"), "mine\n600\n")
	})
}
