//go:build agents

package agents

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// ownSetUp gives each agent instructions, a skill and more, partly through links. Each has a word that starts with mine.
// Whatever must stay outside has the key.
const ownSetUp = `cd; put() { mkdir -p "${1%/*}"; printf -- "$2" >"$1"; }
	described() { put "$1" "---\nname: $2\ndescription: $2 helps\n$3---\nBody\n"; }
	put dotfiles/CLAUDE.md 'mine-rules @style.md @~/notes/team.md\n'; put dotfiles/style.md mine-style; put notes/team.md mine-team
	described dotfiles/skills/mine-skill/SKILL.md mine-skill
	described .claude/agents/mine-agent.md mine-agent; described .claude/commands/mine-command.md mine-command; put .claude/rules/r.md mine-rule
	put .claude/projects/$(cd ../project; pwd -P | tr -c 'a-zA-Z0-9\n' -)/memory/MEMORY.md mine-memory
	plugin=.claude/plugins/cache/shop/tool/1; put $plugin/.claude-plugin/plugin.json '{"name": "tool"}'; described $plugin/skills/mine-plugin/SKILL.md mine-plugin
	market=.claude/plugins/marketplaces/shop; put $market/.claude-plugin/marketplace.json '{"name": "shop", "owner": {"name": "shop"}, "plugins": [{"name": "tool", "source": "./tool"}]}'; cp -r $plugin $market/tool
	put .claude/plugins/known_marketplaces.json '{"shop": {"source": {"source": "github", "repo": "a/b"}, "installLocation": "'$HOME/$market'", "lastUpdated": "2026-01-01T00:00:00Z"}}'
	put .claude/plugins/installed_plugins.json '{"version": 2, "plugins": {"tool@shop": [{"scope": "user", "installPath": "'$HOME/$plugin'", "version": "1"}]}}'
	put .claude/settings.json '{"model": "mine-model", "enabledPlugins": {"tool@shop": true}, "env": {"TOKEN": "'$(cat key)'"}}'
	put .codex/AGENTS.md mine-rules; described .codex/skills/mine-own/SKILL.md mine-own
	put .codex/agents/mine-agent.toml 'name = "mine-agent"\ndescription = "mine-agent helps"\ndeveloper_instructions = "Help."\n'
	put .codex/config.toml 'developer_instructions = "mine-developer"\n[shell_environment_policy.set]\nTOKEN = "'$(cat key)'"\n'
	put .gemini/GEMINI.md 'mine-rules @./style.md'; put .gemini/style.md mine-style; described .gemini/agents/mine-agent.md mine-agent
	put .config/opencode/AGENTS.md mine-rules; described .config/opencode/agents/mine-agent.md mine-agent 'mode: subagent\n'
	put .pi/agent/AGENTS.md mine-rules; put .pi/agent/APPEND_SYSTEM.md mine-system
	mkdir .agents; ln -s ../dotfiles/skills .agents; ln -s ../dotfiles/CLAUDE.md ../dotfiles/skills .claude
	for login in .claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .local/share/opencode/auth.json .pi/agent/auth.json .claude/projects/other/a.jsonl; do put $login '{"other": "'$(cat key)'"}'; done
	cd ../project; echo CLAUDE.local.md >>.git/info/exclude; echo mine-local >CLAUDE.local.md`

func ownWords(seen *requests) string {
	words := regexp.MustCompile(`mine-[a-z]+`).FindAllString(seen.bodies.String(), -1)
	slices.Sort(words)
	return strings.ReplaceAll(strings.Join(slices.Compact(words), " "), "mine-", "")
}

func TestAgentsAreTheUsersOwn(t *testing.T) {
	for name, c := range map[string]struct{ want, bare string }{
		"claude": {
			"agent command local memory model plugin rule rules skill style team",
			`ANTHROPIC_BASE_URL=$2 ANTHROPIC_API_KEY=dummy CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1 claude -p "$1"`,
		},
		"codex": {
			"agent developer own rules skill",
			`KEY=dummy codex exec -c model_provider=mock -c "model_providers.mock={name='mock',base_url='$2/v1',env_key='KEY'}" -c features.plugins=false "$1"`,
		},
		"gemini": {want: "agent rules skill style"}, "opencode": {want: "agent rules skill"}, "pi": {want: "rules skill system"},
		"claude-qubes": {want: "agent command local memory model plugin rule rules skill style team"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			w.Sh(ownSetUp)
			w.Start("qubicle run "+headless[name]+" </dev/null", "Edit f").Exits(0, "has your own")
			harness.Equal(t, ownWords(seen), c.want)
			checkAgentWork(w, seen) // which has searched the guest for the key
			if c.bare != "" {
				bare := &requests{}
				mock := httptest.NewServer(mockModel(bare, "true"))
				t.Cleanup(mock.Close)
				w.Sh("rm ~/.codex/auth.json; "+c.bare+" </dev/null", "Edit f", mock.URL)
				harness.Equal(t, ownWords(bare), c.want)
			}
		})
	}
}

func TestAgentsHaveTheUsersMCPServers(t *testing.T) {
	for name, c := range map[string]struct{ file, text string }{
		"claude":   {".claude.json", `{"mcpServers": {"near": {"command": "mcp-server-everything", "args": ["stdio"]}, "far": {"type": "http", "url": "URL", "headers": {"Authorization": "Bearer KEY"}}}}`},
		"codex":    {".codex/config.toml", "[mcp_servers]\nnear = {command = \"mcp-server-everything\", args = [\"stdio\"]}\nfar = {url = \"URL\", http_headers = {Authorization = \"Bearer KEY\"}}"},
		"gemini":   {".gemini/settings.json", `{"mcpServers": {"near": {"command": "mcp-server-everything", "args": ["stdio"]}, "far": {"httpUrl": "URL", "headers": {"Authorization": "Bearer KEY"}}}}`},
		"opencode": {".config/opencode/opencode.json", `{"mcp": {"near": {"type": "local", "command": ["mcp-server-everything", "stdio"]}, "far": {"type": "remote", "url": "URL", "headers": {"Authorization": "Bearer KEY"}}}}`},
		"pi":       {".pi/agent/mcp.json", `{"mcpServers": {"near": {"command": "mcp-server-everything", "args": ["stdio"]}, "far": {"url": "URL", "headers": {"Authorization": "Bearer KEY"}}}}`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			var called harness.Buffer
			far := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
				var call struct {
					ID     json.RawMessage
					Method string
				}
				switch {
				case json.NewDecoder(r.Body).Decode(&call) != nil || r.Header.Get("Authorization") != "Bearer "+harness.APIKey:
					out.WriteHeader(http.StatusMethodNotAllowed)
				case call.ID == nil:
					out.WriteHeader(http.StatusAccepted)
				default:
					fmt.Fprintln(&called, r.URL.Path, call.Method)
					out.Header().Set("Content-Type", "application/json")
					fmt.Fprintf(out, `{"jsonrpc":"2.0","id":%s,%s}`, call.ID, cmp.Or(map[string]string{
						"initialize": `"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"far","version":"1"}}`,
						"tools/list": `"result":{"tools":[{"name":"lookup","inputSchema":{"type":"object"}}]}`,
					}[call.Method], `"error":{"code":-32601,"message":"unknown"}`))
				}
			}))
			t.Cleanup(far.Close)
			w.Write("home/"+c.file, strings.NewReplacer("URL", far.URL+"/docs", "KEY", harness.APIKey).Replace(c.text))
			w.Sh(`printf '[agent.%s]\nmcp_servers = ["near", "far"]\n' $1 >>$CONFIG`, name)
			w.Start("qubicle run "+headless[name]+" </dev/null", "Edit f").Exits(0, "MCP servers (near, far)")
			harness.Contains(t, called.String(), "/docs tools/list")
			harness.Equal(t, regexp.MustCompile(`mcp__near|near_echo|server:? .?near`).MatchString(seen.bodies.String()), true)
			checkAgentWork(w, seen)
		})
	}
}

func TestAgentsServeAnEditor(t *testing.T) {
	for name, line := range map[string]string{
		"claude": "--agent claude -- claude-agent-acp", "gemini": "-- gemini --acp -m gemini-2.5-pro", "opencode": "-- opencode acp", "gemini-qubes": "--layer qubes -- gemini --acp -m gemini-2.5-pro",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			w.Write("home/.config/opencode/opencode.json", `{"model": "anthropic/claude-sonnet-4-5"}`)
			w.Write("editor.mjs", fmt.Sprintf(`import * as acp from "@agentclientprotocol/sdk"
import { spawn } from "node:child_process"
import { Readable, Writable } from "node:stream"
const child = spawn("qubicle", process.argv.slice(2), { stdio: ["pipe", "pipe", "inherit"] })
const { agent, client } = acp.methods
await acp.client({ name: "test" })
	.onRequest(client.session.requestPermission, ({ params }) => ({ outcome: { outcome: "selected", optionId: params.options.find(o => o.kind == "allow_once").optionId } }))
	.onNotification(client.session.update, ({ params }) => console.log(params.update.sessionUpdate, params.update.content?.text ?? ""))
	.connectWith(acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async connection => {
		await connection.request(agent.initialize, { protocolVersion: 1, clientCapabilities: { fs: { readTextFile: true, writeTextFile: true }, terminal: true } })
		const { sessionId } = await connection.request(agent.session.new, { cwd: process.cwd(), mcpServers: [{ name: "a", command: "a", args: [], env: [{ name: "KEY", value: %q }] }] })
		console.log((await connection.request(agent.session.prompt, { sessionId, prompt: [{ type: "text", text: "Edit f" }] })).stopReason)
	})
child.kill("SIGKILL")
`, harness.APIKey))
			harness.Contains(t, w.Sh("ln -s "+os.Getenv("QUBICLE_AGENTS")+"/node_modules ..; node ../editor.mjs acp --name e "+line+"; qubicle wait e || true"), "tool_call", "agent_message_chunk All finished", "qubicle diff e", "end_turn")
			checkAgentWork(w, seen)
		})
	}
}
