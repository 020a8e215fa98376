package modelcall

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
)

var requests = []struct {
	format     Format
	body, want string
}{
	{Anthropic, `{"tools":[{"name":"a","input_schema":{"tools":{"type":"object"}}},{"type":"bash_20250124"},{"type":"custom"}],"mcp_servers":[]}`, ""},
	{Anthropic, `{"messages":[{"content":[{"type":"tool_use","input":{"source":{"url":"u"}}},{"text":"\ud83d"},{"source":{"type":"base64"}}]}]}`, ""},
	{Anthropic, `{"tools":[{"type":"web_search_20250305"}]}`, "search"},
	{Anthropic, `{"tools":[{"type":"web_search_and_fetch"}]}`, "other"},
	{Anthropic, `{"tools":[],"TOOLſ":[{"type":"custom","Type":"web_fetch_20250910"}]}`, "other"},
	{Anthropic, `{"\u0074ools":[{"type":"\u0077eb_fetch"}]}`, "other"},
	{Anthropic, `{"tools":[{"type":["web_fetch"]}]}`, "other"},
	{Anthropic, `{"mcp_servers":[{"url":"u"}]}`, "other"},
	{Anthropic, `{"messages":[{"content":[{"type":"tool_result","content":[{"source":{"type":"url","url":"https://example.com"}}]}]}]}`, "other"},
	{Anthropic, `{"tools":[{"type":"web_fetch"}],"tools":[]}`, "duplicate"},
	{Anthropic, `{} {"tools":[{"type":"web_fetch"}]}`, "more follows"},
	{Anthropic, strings.Repeat("[", 300), "nested"},
	{OpenAI, `{"tools":[{"type":"function","parameters":{"properties":{"image_url":"x"}}}],"input":[{"content":[{"image_url":"data:` + strings.Repeat("A", 9000) + `"}]}]}`, ""},
	{OpenAI, `{"tools":[{"type":"web_search_preview"}]}`, "search"},
	{OpenAI, `{"web_search_options":{}}`, "search"},
	{OpenAI, `{"tools":[{"type":"namespace","tools":[{"type":"mcp"}]}]}`, "other"},
	{OpenAI, `{"messages":[{"content":[{"image_url":{"url":"https://example.com"}}]}]}`, "other"},
	{OpenAI, `{"input":[{"content":[{"file_url":"https://example.com"}]}]}`, "other"},
	{OpenAI, `{"prompt":{"id":"p"}}`, "other"},
	{Gemini, `{"tools":[{"functionDeclarations":[{"parameters":{"tools":{"x":1}}}]}],"contents":[{"parts":[{"functionCall":{"args":{"fileUri":"u"}}}]}]}`, ""},
	{Gemini, `{"tools":[{"google_search":{}}]}`, "search"},
	{Gemini, `{"tools":{"googleSearch":{},"url_context":{}}}`, "search other"},
	{Gemini, `{"contents":[{"parts":[{"file_data":{"file_uri":"https://example.com"}}]}]}`, "other"},
}

func describe(r Request) string {
	var kinds []string
	for _, tool := range r.Tools {
		kinds = append(kinds, map[bool]string{true: "search", false: "other"}[tool.Search])
	}
	return strings.Join(slices.Compact(kinds), " ")
}

func TestWhichToolsARequestAsksFor(t *testing.T) {
	for _, c := range requests {
		r, err := Inspect(c.format, []byte(c.body))
		if err == nil && describe(r) != c.want || err != nil && (c.want == "" || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%.200s: got %q and %v, want %q", c.body, describe(r), err, c.want)
		}
	}
}

func TestTheLargestOutputLimitCounts(t *testing.T) {
	for body, want := range map[string]int64{
		`{"max_tokens":5,"MAX_TOKENS":"7e2","n":3}`: 2100, `{"max_tokens":5,"max_output_tokens":-1}`: 0, `{"max_tokens":null}`: 0, `{"a":{"max_tokens":5}}`: 0,
	} {
		if r, err := Inspect(OpenAI, []byte(body)); err != nil || r.MaxOutput*r.Choices != want {
			t.Errorf("%s: got %+v and %v, want %d", body, r, err, want)
		}
	}
}

var replies = []struct {
	format        Format
	reply         string
	ends          bool
	input, output int64
	complete      bool
}{
	{Anthropic, `data: {"message":{"usage":{"input_tokens":3,"cache_creation_input_tokens":4,"output_tokens":1}}}` + "\n\n", false, 7, 1, false},
	{Anthropic, "data: {\"message\":{\"usage\":{\"input_tokens\":3}}}\r\n\r\ndata:{\"usage\":{\"output_tokens\":9}}\n", false, 3, 9, true},
	{Anthropic, "{\n\"content\":[{\"input\":{\"usage\":{\"output_tokens\":99}}}],\n\"usage\":{\"input_tokens\":1,\"output_tokens\":2}}", true, 1, 2, true},
	{OpenAI, `data: {"response":{"usage":null}}` + "\n", true, 0, 0, false},
	{OpenAI, `data: {"response":{"usage":{"input_tokens":5,"input_tokens_details":{"cached_tokens":4},"output_tokens":6}}}` + "\n", false, 5, 6, true},
	{OpenAI, `data: {"usage":{"prompt_tokens":5,"completion_tokens":6}}` + "\ndata: [DONE]\n", false, 5, 6, true},
	{Gemini, `data: {"usageMetadata":{"promptTokenCount":5,"candidatesTokenCount":1}}` + "\n", false, 5, 1, false},
	{Gemini, `[{"usageMetadata":{"promptTokenCount":5}},{"usageMetadata":{"promptTokenCount":5,"candidatesTokenCount":2,"thoughtsTokenCount":3}}]`, true, 5, 5, true},
}

func TestUsageIsReadHoweverAReplyIsCut(t *testing.T) {
	for _, c := range replies {
		for _, size := range []int{1, 7, 1000} {
			m := Meter{Format: c.format}
			for part := range slices.Chunk([]byte(c.reply), size) {
				_, _ = m.Write(part)
			}
			if c.ends {
				m.End()
			}
			if input, output, complete := m.Usage(); input != c.input || output != c.output || complete != c.complete {
				t.Errorf("%s: got %d, %d, %t", c.reply, input, output, complete)
			}
		}
	}
}

// FuzzInspect compares with package json, which takes the last of two keys and ignores their case.
func FuzzInspect(f *testing.F) {
	for _, c := range requests {
		f.Add([]byte(c.body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		r, err := Inspect(Anthropic, body)
		if err != nil {
			return
		}
		var other struct{ Tools []struct{ Type string } }
		_ = json.Unmarshal(body, &other)
		for _, tool := range other.Tools {
			if strings.HasPrefix(tool.Type, "web_fetch") && !strings.Contains(describe(r), "other") {
				t.Errorf("%q went unnoticed", tool.Type)
			}
		}
		if !json.Valid(body) {
			t.Error("it is not JSON")
		}
	})
}

func FuzzMeter(f *testing.F) {
	for _, c := range replies {
		f.Add([]byte(c.reply))
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		var m Meter
		_, _ = m.Write(reply)
		m.End()
		if input, output, _ := m.Usage(); input < 0 || output < 0 {
			t.Errorf("got %d and %d", input, output)
		}
	})
}
