package gateway

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"qubicle/internal/config"
)

const testKey = "dummy-key-0123456789"

// serveAPI returns the address at which a gateway serves one API, with the given key and the given keys in its table.
func serveAPI(t *testing.T, name, key, settings string, upstream http.HandlerFunc) string {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	provider := httptest.NewServer(upstream)
	t.Cleanup(provider.Close)
	c, err := config.Parse("config.toml", fmt.Appendf(nil, "[profile.default.gateway.api.%s]\nupstream = %q\n%s", name, provider.URL, settings))
	if err != nil {
		t.Fatal(err)
	}
	profile, _ := c.Profile(config.DefaultProfile)
	g, err := New(profile, func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	g.apis[name].key, g.Run.Kept = key, time.Hour
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.forward(w, r, g.apis[name], parsePath(r.URL)) }))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// post sends a request, and returns the connection. The head is a target, and any header lines after it.
func post(t *testing.T, address, head, body string) io.Reader {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	target, headers, _ := strings.Cut(head+"\n", "\n")
	fmt.Fprintf(conn, "POST %s HTTP/1.1\nHost: a\nConnection: close\nContent-Length: %d\n%s\n%s", target, len(body), headers, body)
	return conn
}

// wantReply returns all that came on the connection.
func wantReply(t *testing.T, conn io.Reader, parts ...string) string {
	t.Helper()
	got, err := io.ReadAll(conn)
	for _, part := range parts {
		if err != nil || !strings.Contains(string(got), part) {
			t.Errorf("got %q and %v, want %q in it", got, err, part)
		}
	}
	return string(got)
}

func TestNoPartOfAReplyHasTheKey(t *testing.T) {
	stars := strings.Repeat("*", len(testKey))
	for name, settings := range map[string]string{"anthropic": "", "other": `paths = ["/v1/messages"]`} {
		address := serveAPI(t, name, testKey, settings, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Quoted", testKey)
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("Trailer", "Late")
			w.Header().Set("Content-Encoding", r.URL.Query().Get("alt"))
			out := io.Writer(w)
			if r.URL.Query().Has("alt") {
				compressed := gzip.NewWriter(w)
				defer compressed.Close()
				out = compressed
			}
			fmt.Fprintf(out, "data: bad key %s, range %q\n\n", testKey, r.Header.Get("Range"))
			w.Header().Set("Late", testKey)
		})
		for target, want := range map[string]string{
			"/v1/messages\nRange: bytes=0-3\nTE: trailers": "bad key " + stars + `, range ""`,
			"/v1/messages?alt=gzip\nAccept-Encoding: gzip": "bad key " + stars,
			"/v1/messages?alt=br":                          "so the key cannot be masked",
		} {
			if got := wantReply(t, post(t, address, target, "{}"), want); strings.Contains(got, testKey) {
				t.Errorf("%s has the key: %s", name, got)
			}
		}
	}
}

func TestMaskingDelaysNoEvent(t *testing.T) {
	address := serveAPI(t, "anthropic", testKey, "", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "data: %s\n", testKey[:5])
		w.(http.Flusher).Flush()
		<-t.Context().Done()
	})
	for lines := bufio.NewScanner(post(t, address, "/v1/messages", "{}")); lines.Text() != "data: "+testKey[:5]; {
		if !lines.Scan() {
			t.Fatal("the event did not come")
		}
	}
}

func TestAKeyThatIsAWordStaysInAModelsAnswer(t *testing.T) {
	address := serveAPI(t, "openai", "none", "", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "display: none") })
	wantReply(t, post(t, address, "/v1/responses", "{}"), "display: none")
}

func TestAModelAPIGetsOnlyKnownHeadersAndParameters(t *testing.T) {
	const head = "/v1/messages?beta=true&project=other\nAnthropic-Beta: a\nAnthropic-Workspace-Id: other\nAnthropic_User_Profile_Id: other\nX-New-Account: other"
	echo := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL, slices.Sorted(maps.Keys(r.Header))) }
	wantReply(t, post(t, serveAPI(t, "anthropic", testKey, "", echo), head, "{}"),
		"/v1/messages?beta=true [Accept-Encoding Anthropic-Beta Content-Length Content-Type X-Api-Key]")
	wantReply(t, post(t, serveAPI(t, "other", testKey, `paths = ["/v1/*"]`, echo), head, "no JSON"),
		"/v1/messages?beta=true&project=other [Accept-Encoding Anthropic-Beta Authorization Content-Length X-New-Account]")
}

func TestWhatAModelCallMayAskFor(t *testing.T) {
	const search, fetch = `{"tools":[{"type":"web_search","external_web_access":false}]}`, `{"tools":[{"type":"mcp"}]}`
	for _, c := range []struct{ settings, body, want string }{
		{"", search, "forwarded"},
		{"", fetch, `asks the provider for mcp; to allow that, set provider_tools = \"all\"`},
		{"", "no JSON", "the request cannot be checked"},
		{"", `{"background":true}`, "forwarded"},
		{`provider_tools = "all"`, fetch, "forwarded"},
		{"provider_tools = 'all'\nmax_tokens = 5000000000", `{"background":true}`, "can go on spending after its reply"},
	} {
		address := serveAPI(t, "openai", testKey, c.settings, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "forwarded") })
		wantReply(t, post(t, address, "/v1/responses", c.body), c.want)
	}
}

func TestABudgetCountsEveryAttempt(t *testing.T) {
	address := serveAPI(t, "anthropic", testKey, "max_tokens = 20000", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"usage":{"input_tokens":0,"iterations":[{"type":"compaction","input_tokens":180000,"output_tokens":3500}]}}`)
	})
	wantReply(t, post(t, address, "/v1/messages", `{"max_tokens":5,"fallbacks":[{"max_tokens":10000}]}`), "402", "could use 20102")
	wantReply(t, post(t, address, "/v1/messages", `{"max_tokens":5}`), "200 OK")
	wantReply(t, post(t, address, "/v1/messages", `{"max_tokens":5}`), "402", "has used 183500 of 20000 tokens")
}
