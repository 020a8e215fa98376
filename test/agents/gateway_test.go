//go:build agents

package agents

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"qubicle/test/harness"
	"qubicle/vm-side/guest/agentconfig"
)

func TestAgentsStopAtTheirBudget(t *testing.T) {
	for name, line := range map[string]string{
		"claude":   `claude -p "$1"`,
		"codex":    `codex exec --skip-git-repo-check "$1"`,
		"gemini":   `gemini --yolo -m gemini-2.5-pro -p "$1"`,
		"opencode": `opencode run --title task -m anthropic/claude-sonnet-4-5 "$1"`,
		"pi":       `pi --model anthropic/claude-sonnet-4-5 -p "$1"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			w.Sh(`sed -i '/^key_file/a max_requests = 1' $CONFIG`)
			w.Start("qubicle run -- "+line+" || true", "Edit f").Exits(0, "refused the budget is spent", "2 files changed", ": 1 request, ")
			harness.Equal(t, strings.Count(w.Sh("qubicle log"), "the budget is spent"), 1)
			checkAgentWork(w, seen)
		})
	}
}

func TestAgentsSearchAndFetchByDefault(t *testing.T) {
	const (
		claude    = `claude -p "$1"`
		url, page = "https://docs.example.com/page", "the words of the page"
	)
	for name, c := range map[string]struct {
		line, tool string
		arguments  fields
		// sent is what the provider gets because of the tool.
		sent string
	}{
		"claude fetch":   {claude, "WebFetch", fields{"url": url, "prompt": "Read it"}, page},
		"claude search":  {claude, "WebSearch", fields{"query": "words"}, `"type":"web_search_`},
		"claude auto":    {`claude --permission-mode auto -p "$1"`, "", fields{"command": "true"}, `"safeguards"`},
		"gemini search":  {`gemini --yolo -m gemini-2.5-pro -p "$1"`, "google_web_search", fields{"query": "words"}, `"googleSearch"`},
		"opencode fetch": {`opencode run --title task -m anthropic/claude-sonnet-4-5 "$1"`, "webfetch", fields{"url": url, "format": "text"}, page},
		"codex":          {`codex exec -m gpt-5.5 --skip-git-repo-check "$1"`, "", fields{"command": "true"}, "function_call_output"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			model := httptest.NewServer(mockTools(seen, c.tool, []fields{c.arguments}))
			defer model.Close()
			internet := w.WithInternet()
			internet.ServeTLS("docs.example.com", http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, page) }))
			toml := `allow = ["docs.example.com"]`
			for _, api := range []string{"anthropic", "openai", "gemini"} {
				toml += fmt.Sprintf("\napi.%s = { key_file = \"~/key\", upstream = %q }", api, model.URL)
			}
			internet.Configure(toml)
			harness.Contains(t, w.Sh("qubicle run -- "+c.line, "Look it up"), "All finished")
			harness.Contains(t, seen.bodies.String(), c.sent)
			harness.Equal(t, w.Sh("qubicle log | grep ' api deny ' || true"), "")
		})
	}
}

func TestCodexWithAChatGPTLogin(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	seen := withAgents(w)
	w.WithChatGPT(mockModel(seen, agentScript))
	harness.Contains(t, w.Sh(`qubicle login; qubicle run --layer qubes -- codex exec --skip-git-repo-check "Edit f"`), "All finished")
	harness.Equal(t, w.Sh("qubicle apply; cat f leaks"), "a\nedited\n0\n")
}

func TestAnAgentOpensAPullRequestWithoutAToken(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	seen := withAgents(w)
	model := httptest.NewServer(mockModel(seen, `git clone -q https://git.example.com/acme/app.git /tmp/app && cd /tmp/app && git commit -q --allow-empty -m fix &&
		git push -q origin HEAD:refs/heads/agent/fix; git push origin HEAD:main; curl -sS --json '{"head": "agent/fix"}' https://api.example.com/repos/acme/app/pulls`))
	defer model.Close()
	internet := w.WithInternet()
	forge := internet.ServeForge()
	internet.Configure(fmt.Sprintf("api.anthropic = { key_file = \"~/key\", upstream = %q }\n%s", model.URL, harness.ForgeRules))
	w.Sh(`git clone -q --bare . ~/forge/acme/app.git; qubicle run -d --layer qubes -- sh -c 'claude -p "Open a pull request"; sleep 600'`)
	w.Until("qubicle output | grep -q 'All finished'")
	harness.Contains(t, seen.bodies.String(), "no rule allows a push to main", "POST /repos/acme/app/pulls Bearer *****")
	harness.Contains(t, forge.Requests.String(), "POST /repos/acme/app/pulls")
	harness.Equal(t, w.Sh("git -C ~/forge/acme/app.git for-each-ref --format='%(refname:short) %(subject)'"), "agent/fix fix\nmain f\n")

	// The placeholder shows that the search works. The guest's supervisor has relayed every byte.
	w.Write("search.py", `import re, sys
found = set()
for pid in sys.argv[2:]:
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", open(f"/proc/{pid}/maps").read()):
            start, size = int(start, 16), int(end, 16) - int(start, 16)
            if size < 1 << 30:
                memory.seek(start)
                found.update(re.findall(sys.argv[1].encode(), memory.read(size)))
print(b" ".join(sorted(found)).decode())
`)
	basic := base64.StdEncoding.EncodeToString([]byte("x-access-token:" + harness.APIKey))
	secrets := strings.Join([]string{harness.APIKey, basic, "dummy-proxy-password", agentconfig.Placeholder}, "|")
	supervisor := strconv.Itoa(harness.OldestBelow(t, w.Holder(), "serve qubicle.Run"))
	harness.Equal(t, w.Sh(`python3 ../search.py "$@"`, secrets, supervisor), agentconfig.Placeholder+"\n")
	harness.Equal(t, w.Sh(`{ qubicle shell -- sh -c 'env; cat /proc/[0-9]*/environ; grep -rsh "" ~ /tmp .'; true; } | grep -aoE "$1" | sort -u`, secrets), agentconfig.Placeholder+"\n")
}
