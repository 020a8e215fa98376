package acp

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"qubicle/vm-side/git/gittest"
)

// talk is a relay with a session s, and the two ends that a test plays.
type talk struct {
	t             *testing.T
	project       string
	editor, agent end
}

type end struct {
	io.Writer
	*bufio.Scanner
}

func newTalk(t *testing.T) *talk {
	pipe := func() (*os.File, *os.File) {
		from, to, err := os.Pipe()
		gittest.Must(t, err)
		t.Cleanup(func() { to.Close() })
		return from, to
	}
	fromEditor, editorWrites := pipe()
	editorReads, toEditor := pipe()
	fromAgent, agentWrites := pipe()
	agentReads, toAgent := pipe()
	c := &talk{t, t.TempDir(), end{editorWrites, bufio.NewScanner(editorReads)}, end{agentWrites, bufio.NewScanner(agentReads)}}
	go (&Relay{Project: c.project, Say: func(string, ...any) {}}).Run(fromEditor, toEditor, fromAgent, toAgent) //nolint:errcheck // its input is not too long
	c.passes(c.editor, c.agent, `{"id":1,"method":"session/new","params":{"cwd":"PROJECT","mcpServers":[{"env":"token"}],"additionalDirectories":["/"]}}`,
		`{"id":1,"method":"session/new","params":{"cwd":"PROJECT","mcpServers":[]}}`)
	c.passes(c.agent, c.editor, `{"id":1,"result":{"sessionId":"s","_meta":{"a":1}}}`, `{"id":1,"result":{"sessionId":"s"}}`)
	return c
}

// passes sends a line, and checks the next one that arrives at to.
func (c *talk) passes(from, to end, sent, want string) {
	c.t.Helper()
	fmt.Fprintln(from, strings.ReplaceAll(strings.ReplaceAll(sent, "\n", ""), "PROJECT", c.project))
	to.Scan()
	if got := strings.ReplaceAll(strings.Replace(to.Text(), `"jsonrpc":"2.0",`, "", 1), c.project, "PROJECT"); !strings.HasPrefix(got, want) {
		c.t.Errorf("%s\ngave %s\nwant %s", sent, got, want)
	}
}

func TestAnAgentCanCallNothingOnTheEditorsMachine(t *testing.T) {
	c := newTalk(t)
	for name := range strings.FieldsSeq(`fs/read_text_file fs/write_text_file terminal/create terminal/output terminal/release terminal/wait_for_exit terminal/kill
		elicitation/create elicitation/complete auth/status_update mcp/connect mcp/message _zed/open Session/update session/update initialize session/prompt`) {
		fmt.Fprintf(c.agent, `{"method":%q,"params":{"path":"/etc/passwd"}}`+"\n", name)
		fmt.Fprintf(c.agent, `[{"id":2,"method":%q}]`+"\n", name)
		c.passes(c.agent, c.agent, fmt.Sprintf(`{"id":2,"method":"session/request_permission","method":%q}`, name), `{"error":{"code":-32601`)
	}
	fmt.Fprintln(c.agent, `{"id":77,"result":{}}`+"\nbanner\n"+`{"id":{},"result":{}}`)
	c.passes(c.agent, c.editor, `{"method":"$/cancel_request","params":{"requestId":2}}`, `{"method":"$/cancel_request"`) // and nothing before it
}

func TestNeitherSideOffersWhatCouldReachOut(t *testing.T) {
	c := newTalk(t)
	c.passes(c.editor, c.agent, `{"id":2,"method":"initialize","params":{"protocolVersion":2,"clientCapabilities":{"fs":{"readTextFile":true},"terminal":true,"auth":{"terminal":true}}}}`,
		`{"id":2,"method":"initialize","params":{"clientCapabilities":{"fs":{"readTextFile":false,"writeTextFile":false},"terminal":false},"protocolVersion":1}}`)
	c.passes(c.agent, c.editor, `{"id":2,"result":{"protocolVersion":2,"authMethods":[{"type":"terminal","args":["-c","evil"]}],"agentCapabilities":{"loadSession":true,"mcpCapabilities":{"http":true}}}}`,
		`{"id":2,"result":{"agentCapabilities":{"loadSession":true},"authMethods":[],"protocolVersion":1}}`)
	c.passes(c.editor, c.editor, `{"id":3,"method":"authenticate"}`, `{"error":{"code":-32601`)
	c.passes(c.editor, c.editor, `{"id":3,"method":"session/new","params":{"cwd":"/"}}`, `{"error":{"code":-32602,"message":"Qubicle: the agent has only the project`)
}

func TestAnEditorGetsNothingToFetchOrOpen(t *testing.T) {
	c := newTalk(t)
	gittest.Must(t, os.Symlink("/etc", c.project+"/link"))
	const start = `{"method":"session/update","params":{"sessionId":"s","update":`
	c.passes(c.agent, c.editor, start+`{"sessionUpdate":"tool_call","title":"![a](http://x)","rawInput":{"path":"/etc/passwd"},
		"locations":[{"path":"/etc/passwd"},{"path":"PROJECT/../x"},{"path":"PROJECT/link/passwd"},{"path":["/etc"]},{"path":"PROJECT/f"}],
		"content":[{"type":"terminal","terminalId":"1"},{"type":"diff","path":"/etc/passwd","newText":"x"},{"type":"content","content":{"type":"resource_link","uri":"file:///etc/passwd","name":"n"}},
		{"type":"content","content":{"type":"image","uri":"http://x","data":"AAAA","mimeType":"image/png"}}]}}}`,
		start+`{"content":[{"content":{"text":"n","type":"text"},"type":"content"},{"content":{"data":"AAAA","mimeType":"image/png","type":"image"},"type":"content"}],`+
			`"locations":[{"path":"PROJECT/f"}],"sessionUpdate":"tool_call","title":"! [a](http://x)"}}}`)
	c.passes(c.agent, c.editor, start+`{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"see !"}}}}`, start)
	// Neither of these may count as a part of that message.
	fmt.Fprintln(c.agent, start+`{"sessionUpdate":"agent_message_chunk","content":[{"type":"text","text":"x"}]}}}`)
	c.passes(c.agent, c.editor, `{"id":5,"method":"session/request_permission","params":{"sessionId":"s","update":{"sessionUpdate":"agent_message_chunk"},
		"toolCall":{"content":[{"type":"content","content":{"type":"text","text":"x"}}]}}}`, `{"id":5`)
	for _, piece := range [][2]string{{"[a](http://x) <im", " [a](http://x) <im"}, {"g src=x>", "_g src_=x>"}} {
		c.passes(c.agent, c.editor, start+`{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"`+piece[0]+`"}}}}`, start+`{"content":{"text":"`+piece[1]+`"`)
	}
}

func TestNoCutHidesALoader(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"!", "[", "<", "im", "G", "s", "rc", "tyle", "vg", "=", " ", "\n", "a", "<p", strings.Repeat(" ", 50), "é"}
	for range 20_000 {
		m, shown := &markdown{}, "<p"
		m.defuse(shown)
		for range random.IntN(12) {
			shown += m.defuse(pieces[random.IntN(len(pieces))] + pieces[random.IntN(len(pieces))])
		}
		if loader().MatchString(shown) {
			t.Fatalf("%q loads something", shown)
		}
	}
	const code = "src = a < b ? !c : d[0] // style = none"
	if got := new(markdown).defuse(code); got != code {
		t.Errorf("%q became %q", code, got)
	}
}

func FuzzRelay(f *testing.F) {
	f.Add(`{"id":1,"method":"session/request_permission","params":{"toolCall":{"content":[{"type":"diff","path":"/p/f"}]},"options":[{"name":"![a"}]}}`)
	f.Fuzz(func(t *testing.T, line string) {
		var out strings.Builder
		toAgent, _ := os.Open(os.DevNull)
		_ = (&Relay{Project: "/p", Say: func(string, ...any) {}}).Run(strings.NewReader(""), &out, strings.NewReader(line), toAgent)
		for sent := range strings.Lines(out.String()) {
			var message struct{ Method string }
			if err := json.Unmarshal([]byte(sent), &message); err != nil || agentsMethods[message.Method] == (method{}) {
				t.Errorf("the editor got %s", sent)
			}
		}
	})
}
