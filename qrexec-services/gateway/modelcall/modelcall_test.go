package modelcall

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func inMessage(block string) string {
	return `{"messages":[{"role":"user","content":[` + block + `]}]}`
}

// requests have the tools that each asks for, with a ? before a search, or an error.
var requests = []struct {
	format     Format
	body, want string
}{
	// What runs in the agent, or is only data.
	{Anthropic, `{"tools":[{"name":"a","input_schema":{"tools":{"type":"object"}}},{"type":"bash_20250124"},{"type":"custom"},{"type":null}],"mcp_servers":[]}`, ""},
	{Anthropic, `{"tools":[{"type":"computer_toolset_20260801"},{"type":"browser_toolset_20260801","configs":{"navigate":{"enabled":true}}}]}`, ""},
	{Anthropic, inMessage(`{"input":{"source":{"url":"u"}},"type":"tool_use"},{"type":"text","text":"\ud83d https://example.com"}`), ""},
	{Anthropic, inMessage(`{"type":"web_search_tool_result","content":[{"type":"web_search_result","url":"https://example.com"}]}`), ""},
	{Anthropic, inMessage(`{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"name":"web_fetch","input_schema":{"url":{}}}}}`), ""},
	{OpenAI, `{"tools":[{"type":"function","parameters":{"properties":{"image_url":"x"}}},{"type":"shell","environment":{"type":"local"}}]}`, ""},
	{OpenAI, `{"input":[{"content":[{"type":"input_image","image_url":"data:` + strings.Repeat("A", 9000) + `"},{"type":"input_file","file_data":"/9j/"}]}]}`, ""},
	{OpenAI, `{"messages":[{"tool_calls":[{"id":"functions.bash:0","function":{"arguments":"https://example.com"}}]}],"parallel_tool_calls":true}`, ""},
	{Gemini, `{"tools":[{"functionDeclarations":[{"parameters":{"tools":{"x":1}}}]}],"contents":[{"parts":[{"functionCall":{"args":{"fileUri":"u"}}}]}]}`, ""},
	{Gemini, `{"generateContentRequest":{"contents":[{"parts":[{"inline_data":{"mime_type":"application/vnd.a.document","data":"//8="}}]}]}}`, ""},

	// Searches.
	{Anthropic, `{"tools":[{"type":"web_search_20250305","allowed_domains":["example.com"]}]}`, "?web_search_20250305"},
	{OpenAI, `{"tools":[{"external_web_access":false,"type":"web_search_2025_08_26"}]}`, "?web_search_2025_08_26"},
	{OpenAI, `{"tools":[{"type":"web_search"}]}`, "?web_search, web_search without external_web_access = false"},
	{OpenAI, `{"tools":[{"type":"web_search","external_web_access":[false]}]}`, "?web_search, web_search without external_web_access = false"},
	{OpenAI, `{"tools":[{"type":"web_search_preview","external_web_access":false}]}`, "web_search_preview"},
	{OpenAI, `{"web_search_options":{},"model":"m:online"}`, "web_search_options, a model that browses"},
	{Gemini, `{"tools":{"google_search":{},"url_context":{}}}`, "?googleSearch, url_context"},

	// The provider's other tools, wherever they are defined.
	{Anthropic, `{"\u0074ools":[{"type":"\u0077eb_fetch"},{"type":["web_fetch"]},{"type":"web_search_and_fetch"}]}`, `web_fetch, ["web_fetch"], web_search_and_fetch`},
	{Anthropic, `{"mcp_servers":[{"url":"u"}],"container":"c"}`, "mcp_servers, container"},
	{Anthropic, inMessage(`{"type":"tool_addition","tool":{"type":"tool_definition","definition":{"type":"web_fetch_20260318"}}}`), "web_fetch_20260318"},
	{Anthropic, inMessage(`{"type":"compaction","tool_changes":[{"type":"tool_addition","tool":{"type":"mcp_toolset_reference"}}]}`), "mcp_toolset_reference"},
	{OpenAI, `{"input":[{"type":"additional_tools","tools":[{"type":"namespace","tools":[{"type":"mcp"}]}]},{"type":"mcp_approval_response"}]}`, "mcp, mcp_approval_response"},
	{OpenAI, `{"tools":[{"type":"shell"},{"type":"shell","environment":{"type":"container_auto"}}]}`, "shell without environment, container_auto"},
	{OpenAI, `{"prompt":{"id":"p"}}`, "prompt"},
	{Gemini, `{"cached_content":"c"}`, "cachedContent"},

	// Addresses.
	{Anthropic, inMessage(`{"type":"tool_result","content":[{"type":"image","source":{"type":"url","url":"https://example.com"}}]}`), "a file by its URL"},
	{OpenAI, inMessage(`{"type":"image_url","image_url":{"url":"https://example.com"}}`), "a file by its URL"},
	{OpenAI, inMessage(`{"type":"file","file":{"file_data":"https://example.com"}}`), "a file by its URL"},
	{OpenAI, `{"input":[{"content":[{"type":"input_file","file_url":"https://example.com"}]}]}`, "a file by its URL"},
	{Gemini, `{"contents":[{"parts":[{"functionResponse":{"parts":[{"file_data":{"file_uri":"https://example.com"}}]}}]}]}`, "a file by its URL"},

	// A key that holds the agent's own data does so only in its place.
	{Anthropic, inMessage(`{"type":"text","input":{"url":"u"},"schema":{}}`), "input, schema"},
	{OpenAI, `{"parameters":{"tools":[]},"input":[{"metadata":{}}]}`, "parameters, metadata"},
	{Gemini, `{"contents":[{"parts":[{"args":{},"response":{}}]}]}`, "args, response"},

	// Unknown parts.
	{Anthropic, `{"pace":"brisk","security":true,"max_urls":3,"web":false,"note":"Hello, world.","tags":["a"],"version":"1.2.3","thinking":{"depth":2}}`, ""},
	{Anthropic, `{"new":{},"thinking":{"newer":[{}]},"messages":[{"content":[{"type":"newest"}]}]}`, "new, newer, newest"},
	{Anthropic, `{"a":"` + strings.Repeat(" ", 2000) + `https:\/\/example.com","b":"example.com/x","c":["192.0.2.1:80"],"d":"web_fetch"}`, "a, b, c, d"},
	{OpenAI, `{"enable_search":true,"callbackURL":"u","builtin_tools":["a"],"tools":["a"],"type":"a"}`, "enable_search, callbackURL, builtin_tools, tools, type"},
	{Anthropic, `{"workspace_id":"a","user_profile_id":"a","api_key":"a"}`, "workspace_id, user_profile_id, api_key"},

	// What a provider might read in another way.
	{Anthropic, `{"tools":[],"TOOLſ":[]}`, "error: it spells the key tools as TOOLſ"},
	{Anthropic, `{"tools":[{"type":"custom","Type":"web_fetch_20250910"}]}`, "error: it spells the key type as Type"},
	{OpenAI, `{"maxTokens":5}`, "error: it spells the key max_tokens as maxTokens"},
	{Anthropic, `{"tools":[{"type":"web_fetch"}],"tools":[]}`, `error: jsontext: duplicate object member name "tools"`},
	{Anthropic, `{} {"tools":[{"type":"web_fetch"}]}`, "error: more follows the JSON value"},
	{Anthropic, strings.Repeat("[", 300), "error: it is nested more than 32 deep"},
}

func describe(r Request, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	var names []string
	for _, tool := range r.Tools {
		names = append(names, map[bool]string{true: "?"}[tool.Search]+tool.UntrustedName)
	}
	return strings.Join(names, ", ")
}

func TestWhichToolsARequestAsksFor(t *testing.T) {
	for _, c := range requests {
		if got := describe(Inspect(c.format, []byte(c.body))); got != c.want {
			t.Errorf("%.200s: got %q, want %q", c.body, got, c.want)
		}
	}
}

func TestEachGrammarDefinesTheKindsThatItNames(t *testing.T) {
	for format, compiled := range shapes {
		for name, s := range compiled() {
			for _, f := range s.fields {
				if _, defined := compiled()[shapeName{f.kind, ""}]; f.kind != "" && !defined {
					t.Errorf("%s: %v names the kind %q", format, name, f.kind)
				}
			}
		}
	}
}

func TestWhatARequestCanSpend(t *testing.T) {
	for _, c := range []struct {
		format Format
		body   string
		want   Request
	}{
		{OpenAI, `{"max_tokens":5,"max_output_tokens":"7e2","n":3}`, Request{MaxOutput: 700, Choices: 3}},
		{OpenAI, `{"max_tokens":5,"max_output_tokens":-1}`, Request{Choices: 1}},
		{OpenAI, `{"max_tokens":null,"reasoning":{"max_tokens":5},"background":false,"multi_agent":{"enabled":false}}`, Request{Choices: 1}},
		{OpenAI, `{"background":"true"}`, Request{Choices: 1, Uncounted: true}},
		{OpenAI, `{"multi_agent":{"enabled":true}}`, Request{Choices: 1, Uncounted: true}},
		{Anthropic, `{"max_tokens":5,"fallbacks":[{"model":"a"},{"model":"b","max_tokens":900}]}`, Request{MaxOutput: 900, Choices: 1, Fallbacks: 2}},
		{Anthropic, `{"max_tokens":5,"fallbacks":"default"}`, Request{MaxOutput: 5, Choices: 1, Fallbacks: 1}},
		{Gemini, `{"generation_config":{"maxOutputTokens":5,"candidate_count":2}}`, Request{MaxOutput: 5, Choices: 2}},
	} {
		if got, err := Inspect(c.format, []byte(c.body)); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v and %v, want %+v", c.body, got, err, c.want)
		}
	}
}

// iterations has two turns, of which the usual counts have only the last, and a compaction.
const iterations = `{"usage":{"input_tokens":20,"output_tokens":2,"iterations":[{"input_tokens":1000,"output_tokens":100,"type":"compaction"},` +
	`{"type":"message","input_tokens":5,"cache_read_input_tokens":5,"output_tokens":1},{"type":"fallback_message","input_tokens":20,"output_tokens":2}]}}`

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
	{Anthropic, iterations, true, 1030, 103, true},
	{Anthropic, strings.Repeat("data: "+iterations+"\n\n", 2), false, 1030, 103, true},
	{OpenAI, `{"usage":{"prompt_tokens":5,"completion_tokens":6,"total_tokens":31}}`, true, 5, 26, true},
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
		original := bytes.Clone(body)
		r, err := Inspect(Anthropic, body)
		if !bytes.Equal(body, original) {
			t.Errorf("the body became %q", body)
		}
		if err != nil {
			return
		}
		var other struct{ Tools []struct{ Type string } }
		_ = json.Unmarshal(body, &other)
		for _, tool := range other.Tools {
			if strings.HasPrefix(tool.Type, "web_fetch") && !slices.ContainsFunc(r.Tools, func(asked Tool) bool { return !asked.Search }) {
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

func TestOnlySoManyUnknownScalarsAreJudged(t *testing.T) {
	for count, refused := range map[int]bool{maxUnknownTexts: false, maxUnknownTexts + 1: true} {
		call, err := Inspect(Anthropic, []byte(`{"newOption": [`+strings.Repeat(`"a",`, count-1)+`"a"]}`))
		if err != nil || (len(call.Tools) > 0) != refused {
			t.Errorf("%d texts: got %v, %v", count, call.Tools, err)
		}
	}
}
