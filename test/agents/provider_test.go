//go:build agents

package agents

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// asCloud serves a model only at a provider's own path, and with its own header for the key.
func asCloud(model http.Handler, path, header, inner string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/invoke") { // by which Claude Code finds the models that it may use
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"type":"message","role":"assistant","content":[],"usage":{"input_tokens":0,"output_tokens":0}}`)
			return
		} else if !regexp.MustCompile("^"+path+"$").MatchString(r.URL.Path) || !strings.HasSuffix(r.Header.Get(header), harness.APIKey) {
			http.Error(w, "the provider has no "+r.URL.Path+", or lacks "+header, http.StatusNotFound)
			return
		}
		isBedrock := strings.HasSuffix(r.URL.Path, "invoke-with-response-stream")
		r.URL.Path = inner
		if !isBedrock {
			model.ServeHTTP(w, r)
			return
		}
		events := httptest.NewRecorder()
		model.ServeHTTP(events, r)
		w.Header().Set("Content-Type", "application/vnd.amazon.eventstream")
		for line := range strings.Lines(events.Body.String()) {
			if event, isData := strings.CutPrefix(line, "data: "); isData {
				_, _ = w.Write(awsFrame(event))
			}
		}
	}
}

func awsFrame(event string) []byte {
	var headers []byte
	for _, h := range [][2]string{{":event-type", "chunk"}, {":content-type", "application/json"}, {":message-type", "event"}} {
		const text = 7
		headers = append(binary.BigEndian.AppendUint16(append(append(append(headers, byte(len(h[0]))), h[0]...), text), uint16(len(h[1]))), h[1]...)
	}
	payload, _ := json.Marshal(map[string][]byte{"bytes": []byte(event)})
	withSum := func(data []byte) []byte { return binary.BigEndian.AppendUint32(data, crc32.ChecksumIEEE(data)) }
	prelude := withSum(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(16+len(headers)+len(payload))), uint32(len(headers))))
	return withSum(append(append(prelude, headers...), payload...))
}

// The settings are those of docs/models.md, with URL for the provider's host.
func TestAgentsWithOtherProviders(t *testing.T) {
	const (
		claude, messages, chat = `claude -p "$1"`, "/v1/messages", "/v1/chat/completions"
		bedrock                = `/model/[\w.]*anthropic\.claude[\w.:-]+/invoke-with-response-stream`
		command                = "\nkey_command = [\"sh\", \"-c\", \"cat ~/key\"]\nmax_tokens = 5000000"
	)
	for name, c := range map[string]struct{ table, exports, line, path, header, inner string }{
		"bedrock":          {`bedrock]` + "\nupstream = \"URL\"" + command, "", claude, bedrock, "Authorization", messages},
		"bedrock-qubes":    {`bedrock]` + "\nupstream = \"URL\"" + command, "L=--layer=qubes", claude, bedrock, "Authorization", messages},
		"bedrock-exported": {"", "CLAUDE_CODE_USE_BEDROCK=1 AWS_BEARER_TOKEN_BEDROCK=$(cat ~/key) ANTHROPIC_BEDROCK_BASE_URL=URL ANTHROPIC_MODEL=eu.anthropic.claude-sonnet-4-5-20250929-v1:0", claude, "/model/eu\\.anthropic.*", "Authorization", messages},
		"vertex": {
			`vertex]` + "\nupstream = \"URL/v1/projects/mine/locations/eu\"" + command, "", claude,
			`/v1/projects/mine/locations/eu/publishers/anthropic/models/claude[\w@-]+:streamRawPredict`, "Authorization", messages,
		},
		"foundry-exported":    {"", "CLAUDE_CODE_USE_FOUNDRY=1 ANTHROPIC_FOUNDRY_API_KEY=$(cat ~/key) ANTHROPIC_FOUNDRY_BASE_URL=URL/anthropic", claude, "/anthropic/v1/messages", "X-Api-Key", messages},
		"azure-codex":         {`openai]` + "\nupstream = \"URL/openai\"" + command, "", `codex exec "$1"`, "/openai/v1/responses", "Authorization", "/v1/responses"},
		"openrouter-claude":   {"", "ANTHROPIC_AUTH_TOKEN=$(cat ~/key) ANTHROPIC_BASE_URL=URL/api", claude, "/api/v1/messages", "Authorization", messages},
		"openrouter-pi":       {"", "OPENROUTER_API_KEY=$(cat ~/key) OPENROUTER_BASE_URL=URL/api/v1", `pi --model openrouter/qwen/qwen3-coder -p "$1"`, "/api" + chat, "Authorization", chat},
		"openrouter-opencode": {`openrouter]` + "\nupstream = \"URL/api\"" + command, "", `opencode run --title task -m openrouter/qwen/qwen3-coder "$1"`, "/api" + chat, "Authorization", chat},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			server := httptest.NewServer(asCloud(mockModel(seen, agentScript), c.path, c.header, c.inner))
			t.Cleanup(server.Close)
			if c.table != "" {
				c.table = "[profile.default.gateway.api." + c.table
			}
			w.ConfigureGateway("unlisted = \"deny\"\n" + strings.ReplaceAll(c.table, "URL", server.URL))
			p := w.Start(fmt.Sprintf("export A=1 %s; qubicle run $L -- %s </dev/null", strings.ReplaceAll(c.exports, "=URL", "="+server.URL), c.line), "Edit f")
			p.Exits(0, "2 files changed")
			if !strings.Contains(name, "codex") { // whose mock reports no tokens
				harness.Contains(t, p.Stderr.String(), " requests, 2 tokens in, 2 out")
			}
			harness.Equal(t, regexp.MustCompile(`(?m)^ +(refused|denied)`).MatchString(p.Stderr.String()), false)
			checkAgentWork(w, seen)
		})
	}
}
