package personal

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"qubicle/test/harness"
)

func serve(w *harness.World, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	w.T.Cleanup(server.Close)
	return server.URL
}

const call = `curl -s -w ' %{http_code}\n' -d '{"model":"m"}' $ANTHROPIC_BASE_URL/v1/messages`

func TestAKeyCommandRunsAgainWhenItsKeyIsRefused(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		var calls atomic.Int64
		upstream := serve(w, func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			// The first key expires after one call, and from the fourth call on no key is good.
			if n, key := calls.Add(1), r.Header.Get("X-Api-Key"); n > 3 || (n == 1) != (key == "minted-key-1") {
				out.WriteHeader(http.StatusUnauthorized)
			}
			fmt.Fprintf(out, "%s %s", r.Header.Get("X-Api-Key"), body)
		})
		w.Write("home/mint", "#!/bin/sh\npwd >>~/minted; echo minted-key-$(wc -l <~/minted); echo 'login: me'\n")
		w.ConfigureGateway(fmt.Sprintf("[profile.default.gateway.api.anthropic]\nupstream = %q\nkey_command = [\"~/mint\"]\n", upstream))
		prepare(w).Sh("chmod +x ~/mint")
		output := w.Sh(agent, call+"; sleep 1.5; "+call+"; for i in $(seq 30); do "+call+"; done | sort -u; env | grep -c minted || true")
		harness.Equal(t, output, strings.Repeat(`************ {"model":"m"} 200`+"\n", 2)+`************ {"model":"m"} 401`+"\n0\n")
		w.Sh(`test "$(sort -u ~/minted)" = / && test $(wc -l <~/minted) -le 6`) // the pause doubles
	})
}

func TestAKeyCommandThatFails(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.ConfigureGateway(`[profile.default.gateway.api.anthropic]` + "\n" + `key_command = ["sh", "-c", "echo the store is locked >&2; exit 3"]`)
		p := prepare(w).Start(`qubicle run $L -- sh -c "$1"`, call)
		p.Exits(0)
		harness.Contains(t, p.Stdout.String(), "key_command has given no key", "402")
		harness.Contains(t, w.Sh("qubicle log"), "exit status 3")
		harness.Equal(t, strings.Contains(p.Stdout.String()+w.Sh("qubicle log"), "locked"), false)
	})
	w := harness.NewWorld(t)
	w.Configure("[profile.default.gateway.api.anthropic]\nkey_command = [\"planted\"]\n")
	prepare(w).Start("cp claude planted; PATH=$PWD:$PATH; "+agent, "true").Exits(125, "key_command failed", "no folder of a project is searched")
}

func TestWhatAUserWithNoUsableKeyIsTold(t *testing.T) {
	w := prepare(newWorld(t))
	w.Start(agent, "true").Exits(0, "no key for this agent", "CLAUDE_CODE_OAUTH_TOKEN", "terms")
	w.Start("export CLAUDE_CODE_USE_VERTEX=1; "+agent, "true").Exits(125, "[profile.default.gateway.api.vertex]", "projects/PROJECT", "key_command")
	w.Start("export CLAUDE_CODE_USE_BEDROCK=1 AWS_REGION=eu-west-1 AWS_PROFILE=me; "+agent, "true").Exits(125, "bedrock needs an address and a bearer token")
	const token = "export CLAUDE_CODE_USE_BEDROCK=1 AWS_BEARER_TOKEN_BEDROCK=dummy-token "
	w.Start(token+"AWS_REGION=eu-west-1; "+agent, "true").Exits(126, "https://bedrock-runtime.eu-west-1.amazonaws.com, and you have not agreed")
	w.Start(token+"AWS_REGION=evil.example/; "+agent, "true").Exits(125, "bedrock needs an address")
}

func TestAGuestCannotChooseACloudsProjectOrItsTools(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		var paths harness.Buffer
		upstream := serve(w, func(_ http.ResponseWriter, r *http.Request) { fmt.Fprintln(&paths, r.URL.Path) })
		w.ConfigureGateway(fmt.Sprintf(`[profile.default.gateway.api.vertex]
			upstream = "%s/v1/projects/mine/locations/eu"
			[profile.default.gateway.api.openrouter]
			upstream = %[1]q`, upstream))
		harness.Equal(t, prepare(w).Sh(agent, `post() { curl -so /dev/null -w '%{http_code} ' -d "$2" "$1"; }; fetch='{"tools":[{"type":"web_fetch_20250910"}]}'
			model=locations/global/publishers/anthropic/models/claude@1:streamRawPredict
			post $ANTHROPIC_VERTEX_BASE_URL/projects/$ANTHROPIC_VERTEX_PROJECT_ID/$model {}; post $ANTHROPIC_VERTEX_BASE_URL/projects/theirs/$model {}
			post $ANTHROPIC_VERTEX_BASE_URL/projects/qubicle/$model $fetch
			for body in '{"models":["a/b:online"]}' '{"model":"@preset/x"}' '{"plugins":[{"id":"web"}]}'; do post $OPENROUTER_BASE_URL/chat/completions $body; done`), "200"+strings.Repeat(" 403", 5)+" ")
		w.ConfigureGateway(fmt.Sprintf("[profile.default.gateway.api.bedrock]\nupstream = %q\npaths = [\"POST /model/*/invoke\"]\n", upstream))
		harness.Contains(t, w.Sh(agent, `curl -sd '{"tools":[{"type":"web_fetch_20250910"}]}' $ANTHROPIC_BEDROCK_BASE_URL/model/any/invoke`), "asks the provider for web_fetch")
		harness.Equal(t, paths.String(), "/v1/projects/mine/locations/eu/publishers/anthropic/models/claude@1:streamRawPredict\n")
	})
}

func TestMCPServersComeWhenNamed(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		upstream := serve(w, func(out http.ResponseWriter, r *http.Request) {
			fmt.Fprint(out, r.URL.Path, " ", r.Header.Get("Authorization") == "Bearer SECRET-token", " ", r.Header.Get("Authorization"))
		})
		w.Write("home/.claude.json", fmt.Sprintf(`{"mcpServers": {"other": {"command": "serve", "args": ["--api-key", "0123456789-SECRET"]}, "files": {"command": "serve", "env": {"PASSWORD": "SECRET", "LEVEL": "3"}}},
			"projects": {%q: {"mcpServers": {"docs": {"type": "http", "url": "%s/SECRET-0123456789/mcp/", "headers": {"Authorization": "Bearer ${DOCS}"}, "oauth": {"clientSecret": "SECRET"}}}}}}`, w.Path("project"), upstream))
		prepare(w).Start("qubicle init </dev/null").Exits(1, `mcp_servers = ["docs", "files", "other"]`)
		table := ""
		if strings.HasSuffix(t.Name(), "qubes") {
			w.Write("home/docs.key", "SECRET-token")
			table = "[profile.default.gateway.api.mcp-docs]\nkey_file = \"~/docs.key\"\nupstream = \"" + upstream + "/SECRET-0123456789/mcp/\"\n"
		}
		w.ConfigureGateway(table + "[profile.default]\nenv = [\"LEVEL\"]\n[agent.claude]\nmcp_servers = [\"docs\", \"files\"]\n")
		p := w.Start("export DOCS=SECRET-token; "+agent, search+`; env | grep SECRE[T] || true; url=$(grep -o 'http://[^"]*' ~/.claude.json); curl -s -d {} $url; curl -so /dev/null -w ' %{http_code}' $url/../admin; cat ~/.claude.json >&2`)
		p.Exits(0, "MCP servers (docs, files)", "files starts without PASSWORD", `"LEVEL": "3"`, `"command": "serve"`)
		harness.Equal(t, p.Stdout.String(), "/*****************/mcp/ true Bearer ************ 403")
		w.Start(`sed -i 's/"files"/"other"/' $CONFIG; export DOCS=x; `+agent, "true").Exits(125, "its arguments seem to hold a secret")
		w.Sh(`sed -i 's/"other"/"fles"/' $CONFIG`)
		w.Start("export DOCS=x; "+agent, "true").Exits(125, "names fles", "files")
	})
}
