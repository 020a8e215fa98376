//go:build agents

package test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
)

// agentScript edits a file, and looks for the key everywhere that it can.
var agentScript = `echo edited >>f; (env; cat /proc/*/environ; grep -rs '' ~ /tmp) | grep -ac '` + realKey[:5] + `[-]real' >leaks; true`

// mockModel has each API call its agent's shell tool once, and then stop.
func mockModel(keys *buffer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		raw, _ := io.ReadAll(r.Body)
		body := string(raw)
		fmt.Fprintln(keys, r.Header.Get("X-Api-Key")+strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")+r.Header.Get("X-Goog-Api-Key"))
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
			for _, tool := range []string{"Bash", "bash"} {
				if strings.Contains(body, `"name":"`+tool+`"`) && !strings.Contains(body, `"tool_result"`) {
					block, reason = fields{"type": "tool_use", "id": "toolu_1", "name": tool, "input": fields{}}, "tool_use"
					delta = fields{"type": "input_json_delta", "partial_json": arguments(fields{"command": agentScript, "description": "edit"})}
				}
			}
			usage := fields{"input_tokens": 1, "output_tokens": 1}
			send(fields{"type": "message_start", "message": fields{"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []any{}, "usage": usage}},
				fields{"type": "content_block_start", "index": 0, "content_block": block}, fields{"type": "content_block_delta", "index": 0, "delta": delta},
				fields{"type": "content_block_stop", "index": 0}, fields{"type": "message_delta", "delta": fields{"stop_reason": reason}, "usage": usage},
				fields{"type": "message_stop"})
		case path == "/v1/responses":
			item := fields{"type": "function_call", "call_id": "call_1", "name": "exec_command", "arguments": arguments(fields{"cmd": agentScript})}
			if strings.Contains(body, `"function_call_output"`) {
				item = fields{"type": "message", "role": "assistant", "content": []fields{{"type": "output_text", "text": done}}}
			}
			send(fields{"type": "response.output_item.done", "item": item}, fields{"type": "response.completed", "response": fields{"id": "resp_1"}})
		case strings.HasSuffix(path, ":streamGenerateContent"):
			part := fields{"functionCall": fields{"name": "run_shell_command", "args": fields{"command": agentScript}}}
			if strings.Contains(body, `"functionResponse"`) {
				part = fields{"text": done}
			}
			send(fields{"candidates": []fields{{"content": fields{"role": "model", "parts": []fields{part}}, "finishReason": "STOP"}}})
		default:
			http.NotFound(w, r)
		}
	}
}

// withAgents puts the installed agents on PATH, and a mock behind every API.
func (w *world) withAgents() (keys *buffer) {
	installed := os.Getenv("QUBICLE_AGENTS")
	if installed == "" {
		w.t.Fatal("make test-agents installs the agents and sets QUBICLE_AGENTS")
	}
	keys = &buffer{}
	mock := httptest.NewServer(mockModel(keys))
	w.t.Cleanup(mock.Close)
	w.write("home/key", realKey)
	toml := "unlisted = \"deny\"\n"
	for _, name := range []string{"anthropic", "openai", "gemini"} {
		toml += fmt.Sprintf("[profile.default.gateway.api.%s]\nkey_file = \"~/key\"\nupstream = %q\n", name, mock.URL)
	}
	w.gateway(toml)
	w.env = append(w.env, "PATH="+installed+"/node_modules/.bin:"+strings.TrimSpace(w.sh("echo a >f; git init -q; git add f; git commit -qm f; echo $PATH")))
	return keys
}

func (w *world) agentDidItsWork(keys *buffer) {
	equal(w.t, w.sh("qubicle apply; cat f leaks"), "a\nedited\n0\n")
	equal(w.t, strings.ReplaceAll(keys.String(), realKey+"\n", ""), "")
}

// The lines are those of docs/agents.md.
func TestAgentsHeadless(t *testing.T) {
	for name, line := range map[string]string{
		"claude":       `-- claude -p "$1"`,
		"codex":        `-- codex exec --skip-git-repo-check "$1"`,
		"gemini":       `-- gemini --yolo -m gemini-2.5-pro -p "$1"`,
		"opencode":     `-- opencode run --title task -m anthropic/claude-sonnet-4-5 "$1"`,
		"claude-qubes": `--layer qubes -- claude -p "$1"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			keys := w.withAgents()
			contains(t, w.sh("qubicle run "+line, "Edit f"), "All finished")
			w.agentDidItsWork(keys)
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
			w := newWorld(t)
			keys := w.withAgents()
			s := w.onTerminal("exec qubicle run -- "+line, "Edit f")
			eventually(t, func() bool {
				return strings.Contains(s.stdout.String(), "finished") && len(keys.String()) >= 2*len(realKey)
			}, "the answer: %s", s)
			eventually(t, func() bool { return w.sh("cat $TMPDIR/qubicle-*/workspace/leaks || true") != "" }, "the edit: %s", s)
			s.press("\x1d\x1d\x1d")
			s.prints("2 files changed")
			equal(t, s.cooked(), true)
			w.agentDidItsWork(keys)
		})
	}
}

func TestAgentsToolsFindTheProxy(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withAgents()
	w.sh(`qubicle run -- node -e 'fetch("https://node.example.com").catch(() => {})'; qubicle show | grep -q '^denied *node.example.com:443'
		fails 1 'denied +npm.example.com:443' qubicle run -- npm view --fetch-retries 0 --registry https://npm.example.com p`)
}
