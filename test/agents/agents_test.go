//go:build agents

package agents

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// agentScript edits a file, and looks for the key everywhere that it can.
var agentScript = `echo edited >>f; (env; cat /proc/*/environ; grep -rs '' ~ /tmp) | grep -ac '` + harness.APIKey[:5] + `[-]real' >leaks; true`

// requests has a line in each buffer for every request that the mock has got.
type requests struct {
	keys, bodies harness.Buffer
	// before, if set, is called with each body. scripts, if set, chooses the shell commands of its conversation.
	before  func(body string)
	scripts func(body string) []string
}

// mockModel has each API call its agent's shell tool once, and then stop.
func mockModel(seen *requests, script string) http.HandlerFunc {
	return mockTools(seen, "", []fields{{"command": script, "description": "edit"}})
}

// mockTools makes one of calls in each turn. Without a tool's name, it uses the agent's shell.
func mockTools(seen *requests, named string, calls []fields) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		raw, _ := io.ReadAll(r.Body)
		body := string(raw)
		fmt.Fprintln(&seen.bodies, strings.ReplaceAll(body, "\n", ""))
		fmt.Fprintln(&seen.keys, r.Header.Get("X-Api-Key")+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")+r.Header.Get("X-Goog-Api-Key"))
		if seen.before != nil {
			seen.before(body)
		}
		calls := calls
		if seen.scripts != nil {
			calls = nil
			for _, script := range seen.scripts(body) {
				calls = append(calls, fields{"command": script, "description": "edit"})
			}
		}
		w.Header().Set("Content-Type", "text/event-stream")
		send := func(events ...fields) {
			for _, event := range events {
				data, _ := json.Marshal(event)
				if kind, named := event["type"]; named {
					fmt.Fprintf(w, "event: %s\n", kind)
				}
				fmt.Fprintf(w, "data: %s\n\n", data)
			}
		}
		arguments := func(f fields) string {
			text, _ := json.Marshal(f)
			return string(text)
		}
		const done = "All finished"
		switch path := r.URL.Path; {
		case path == "/v1/messages":
			block, delta, reason := fields{"type": "text", "text": ""}, fields{"type": "text_delta", "text": done}, "end_turn"
			loaded := strings.Count(body, `"tool_use_id":"load"`)
			turn := strings.Count(body, `"type":"tool_result"`) - loaded
			if named != "" && loaded == 0 && strings.Contains(body, `"name":"ToolSearch"`) { // Claude Code defers most tools
				block, reason = fields{"type": "tool_use", "id": "load", "name": "ToolSearch", "input": fields{}}, "tool_use"
				delta = fields{"type": "input_json_delta", "partial_json": arguments(fields{"query": "select:" + named})}
			}
			for _, tool := range []string{cmp.Or(named, "Bash"), cmp.Or(named, "bash")} {
				if strings.Contains(body, `"name":"`+tool+`"`) && turn < len(calls) {
					block, reason = fields{"type": "tool_use", "id": fmt.Sprint("toolu_", turn), "name": tool, "input": fields{}}, "tool_use"
					delta = fields{"type": "input_json_delta", "partial_json": arguments(calls[turn])}
				}
			}
			usage := fields{"input_tokens": 1, "output_tokens": 1}
			send(fields{"type": "message_start", "message": fields{"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []any{}, "usage": usage}},
				fields{"type": "content_block_start", "index": 0, "content_block": block}, fields{"type": "content_block_delta", "index": 0, "delta": delta},
				fields{"type": "content_block_stop", "index": 0}, fields{"type": "message_delta", "delta": fields{"stop_reason": reason}, "usage": usage},
				fields{"type": "message_stop"})
		case strings.HasSuffix(path, "/responses"):
			turn := strings.Count(body, `"type":"function_call_output"`)
			item := fields{"type": "function_call", "call_id": fmt.Sprint("call_", turn), "name": "exec_command", "arguments": arguments(fields{"cmd": calls[0]["command"]})}
			if split := strings.LastIndex(named, "__"); split > 0 && turn < len(calls) {
				item["namespace"], item["name"], item["arguments"] = named[:split], named[split+2:], arguments(calls[turn])
			} else if turn >= len(calls) {
				item = fields{"type": "message", "role": "assistant", "content": []fields{{"type": "output_text", "text": done}}}
			}
			send(fields{"type": "response.output_item.done", "item": item}, fields{"type": "response.completed", "response": fields{"id": "resp_1"}})
		case strings.HasSuffix(path, "/chat/completions"):
			delta, reason := fields{"role": "assistant", "content": done}, "stop"
			if strings.Contains(body, `"name":"bash"`) && !strings.Contains(body, `"role":"tool"`) {
				call := fields{"index": 0, "id": "call_1", "type": "function", "function": fields{"name": "bash", "arguments": arguments(calls[0])}}
				delta, reason = fields{"role": "assistant", "tool_calls": []fields{call}}, "tool_calls"
			}
			send(fields{"id": "1", "choices": []fields{{"index": 0, "delta": delta, "finish_reason": reason}}, "usage": fields{"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}})
			fmt.Fprint(w, "data: [DONE]\n\n")
		case strings.HasSuffix(path, ":streamGenerateContent"):
			part := fields{"functionCall": fields{"name": "run_shell_command", "args": fields{"command": calls[0]["command"]}}}
			if named != "" {
				part = fields{"functionCall": fields{"name": named, "args": calls[0]}}
			}
			if strings.Contains(body, `"functionResponse"`) {
				part = fields{"text": done}
			}
			send(fields{"candidates": []fields{{"content": fields{"role": "model", "parts": []fields{part}}, "finishReason": "STOP"}}})
		case strings.HasSuffix(path, ":generateContent"):
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, arguments(fields{"candidates": []fields{{"content": fields{"role": "model", "parts": []fields{{"text": done}}}}}}))
		default:
			http.NotFound(w, r)
		}
	}
}

// withAgents puts the installed agents on PATH, and a mock behind every API.
func withAgents(w *harness.World) (seen *requests) {
	installed := os.Getenv("QUBICLE_AGENTS")
	if installed == "" {
		w.T.Fatal("make test-agents installs the agents and sets QUBICLE_AGENTS")
	}
	seen = &requests{}
	mock := httptest.NewServer(mockModel(seen, agentScript))
	w.T.Cleanup(mock.Close)
	w.Write("home/key", harness.APIKey)
	toml := "unlisted = \"deny\"\n"
	for _, name := range []string{"anthropic", "openai", "gemini"} {
		toml += fmt.Sprintf("[profile.default.gateway.api.%s]\nkey_file = \"~/key\"\nupstream = %q\n", name, mock.URL)
	}
	w.ConfigureGateway(toml)
	w.Env = append(w.Env, "PATH="+installed+"/node_modules/.bin:"+strings.TrimSpace(w.Sh("echo a >f; git init -q; git add f; git commit -qm f; echo $PATH")))
	return seen
}

func checkAgentWork(w *harness.World, seen *requests) {
	harness.Equal(w.T, w.Sh("qubicle apply; cat f leaks"), "a\nedited\n0\n")
	harness.Equal(w.T, strings.ReplaceAll(seen.keys.String(), harness.APIKey+"\n", ""), "")
}

// The lines are those of docs/agents.md.
var headless = map[string]string{
	"claude":       `-- claude -p "$1"`,
	"codex":        `-- codex exec --skip-git-repo-check "$1"`,
	"gemini":       `-- gemini --yolo -m gemini-2.5-pro -p "$1"`,
	"opencode":     `-- opencode run --title task -m anthropic/claude-sonnet-4-5 "$1"`,
	"pi":           `-- pi --model anthropic/claude-sonnet-4-5 -p "$1"`,
	"claude-qubes": `--layer qubes -- claude -p "$1"`,
}

var interactive = map[string]string{
	"claude":   `claude "first prompt"`,
	"codex":    `codex --no-daemon "first prompt"`,
	"gemini":   `gemini --yolo -m gemini-2.5-pro -i "first prompt"`,
	"opencode": `opencode -m anthropic/claude-sonnet-4-5 --prompt "first prompt"`,
	"pi":       `pi --model anthropic/claude-sonnet-4-5 "first prompt"`,
}

func TestAgentsHeadless(t *testing.T) {
	for name, line := range headless {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			harness.Contains(t, w.Sh("qubicle run "+line, "Edit f"), "All finished")
			checkAgentWork(w, seen)
		})
	}
}

func TestAgentsWithTheUsersOwnSettings(t *testing.T) {
	for name, c := range map[string]struct{ file, content, line string }{
		"claude": {".claude/settings.json", `{"model": "my-model", "sandbox": {"enabled": true}, "permissions": {"allow": ["Read"]}}`, `env A=1 claude -p "$1"`},
		"codex":  {".codex/config.toml", "model = \"my-model\"\nsandbox_mode = \"read-only\"\n", `$(command -v codex) exec --skip-git-repo-check "$1"`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			w.Write("home/"+c.file, c.content)
			w.Sh(`sed -i "1i [profile.default]\ncopy = ['~/$1']" $CONFIG`, c.file)
			w.Start("qubicle run -- "+c.line, "Edit f").Exits(0, "the agent needs another value in ~/"+c.file+" for sandbox")
			harness.Contains(t, seen.bodies.String(), `"model":"my-model"`)
			checkAgentWork(w, seen)
		})
	}
}

func TestAgentsInteractive(t *testing.T) {
	for name, line := range map[string]string{
		"claude":   `claude "$1"`,
		"codex":    `codex --no-daemon "$1"`,
		"gemini":   `gemini --yolo -m gemini-2.5-pro -i "$1"`,
		"opencode": `opencode -m anthropic/claude-sonnet-4-5 --prompt "$1"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			s := w.OnTerminal("exec qubicle run -- "+line, "Edit f")
			harness.Eventually(t, func() bool {
				return strings.Contains(s.Stdout.String(), "finished") && len(seen.keys.String()) >= 2*len(harness.APIKey)
			}, "the answer: %s", s)
			harness.Eventually(t, func() bool { return w.Sh("cat $TMPDIR/qubicle-*/files/workspace/leaks || true") != "" }, "the edit: %s", s)
			s.Press("\x1d\x1d\x1d")
			s.Prints("2 files changed")
			harness.Equal(t, s.IsCooked(), true)
			checkAgentWork(w, seen)
		})
	}
}

func TestAgentsToolsFindTheProxy(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withAgents(w)
	w.Sh(`qubicle run -- node -e 'fetch("https://node.example.com").catch(() => {})'; qubicle show | grep -q '^denied *node.example.com:443'
		fails 1 'denied +npm.example.com:443' qubicle run -- npm view --fetch-retries 0 --registry https://npm.example.com p`)
}

// fields is a JSON object.
type fields map[string]any
