package gateway

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"qubicle/test/harness"
)

// withLocalAPI serves handler both as the API "local" and as an allowed host. It
// returns the server's URL.
func withLocalAPI(w *harness.World, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	w.T.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	w.ConfigureGateway(fmt.Sprintf("allow = [%q]\n[profile.default.gateway.api.local]\nupstream = %q\npaths = [\"/v1/*\"]\n",
		server.Listener.Addr(), server.URL))
	return server.URL
}

// checkCalls sends each call, written as "STATUS METHOD PATH", to an API with the
// given settings. Only those that expect 200 may reach the upstream.
func checkCalls(t *testing.T, api, settings string, calls ...string) {
	w := harness.NewWorld(t)
	var reached harness.Buffer
	upstream := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(&reached, 200, r.Method, r.URL.Path)
	}))
	defer upstream.Close()
	w.ConfigureGateway(fmt.Sprintf("[profile.default.gateway.api.%s]\nupstream = %q\nurl_env = \"API\"\n%s\n", api, upstream.URL, settings))
	w.Write("project/calls", strings.Join(calls, "\n")+"\n")
	out := w.Sh(`qubicle exec -- sh -c 'while read -r _ method path; do
		curl -s -w "%{http_code} $method $path\n" -X $method "${API%/v1}$path"; done <calls'`)
	allowed := ""
	for _, call := range calls {
		if strings.HasPrefix(call, "200 ") {
			allowed += call + "\n"
		}
	}
	harness.Equal(t, reached.String(), allowed)
	harness.Contains(t, out, calls...)
	harness.Equal(t, strings.Count(out, "not among the model calls of the API "+api), len(calls)-strings.Count(allowed, "\n"))
}

func TestPresetsAllowOnlyModelCalls(t *testing.T) {
	t.Parallel()
	for api, calls := range map[string][]string{
		"anthropic": {
			"200 POST /v1/messages", "200 POST /v1/messages/count_tokens", "200 GET /v1/models", "200 GET /v1/models/m",
			"403 GET /v1/messages", "403 POST /v1/messages/batches", "403 POST /v1/models", "403 POST /v1/models/m",
		},
		"openai": {
			"200 POST /v1/chat/completions", "200 POST /v1/responses", "200 POST /v1/responses/compact", "200 POST /v1/embeddings",
			"200 GET /v1/models", "200 GET /v1/models/ft:m:org::id",
			"403 GET /v1/chat/completions", "403 GET /v1/responses", "403 GET /v1/responses/compact", "403 POST /v1/models/m", "403 DELETE /v1/models/m",
		},
		"gemini": {
			"200 POST /v1beta/models/m:generateContent", "200 POST /v1/models/m:streamGenerateContent", "200 POST /v1beta/models/m:countTokens",
			"200 POST /v1beta/models/m:embedContent", "200 POST /v1beta/models/m:batchEmbedContents", "200 POST /v1beta/models/m:predict",
			"200 GET /v1beta/models", "200 GET /v1beta/models/m",
			"403 POST /v1beta/models/m:batchGenerateContent", "403 POST /v1/models/m:asyncBatchEmbedContent", "403 POST /v1beta/models/m:predictLongRunning",
			"403 GET /v1beta/models/m:batchGenerateContent", "403 POST /v1beta/models/m:batchGenerateContent:countTokens", "403 POST /v1beta/models/m",
		},
	} {
		t.Run(api, func(t *testing.T) { checkCalls(t, api, "", calls...) })
	}
}

func TestPathsWithAndWithoutAMethod(t *testing.T) {
	t.Parallel()
	for _, api := range []string{"gemini", "local"} {
		checkCalls(t, api, `paths = ["/both/*", "GET /read", "POST /write"]`,
			"200 GET /both/a", "200 POST /both/a:verb", "403 PUT /both/a", "200 GET /read", "403 POST /read", "200 POST /write", "403 GET /write")
	}
	w := harness.NewWorld(t)
	for _, entry := range []string{"DELETE /v1/x", "get /v1/x", "GET", "GET v1/x"} {
		w.ConfigureGateway(fmt.Sprintf("[profile.default.gateway.api.local]\nupstream = \"http://127.0.0.1:1\"\npaths = [%q]\n", entry))
		w.Start("qubicle exec -- true").Exits(125, fmt.Sprintf("%q in paths could never match", entry), `"GET /v1/models/*"`)
	}
}

func TestARequestCannotOverrideItsMethod(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withLocalAPI(w, func(out http.ResponseWriter, r *http.Request) {
		fmt.Fprint(out, r.URL, r.Header["X-Http-Method-Override"], r.Header["X-Http-Method"], r.Header["X-Method-Override"])
	})
	harness.Equal(t, w.Sh(`qubicle exec -- sh -c 'curl -sS -d x -H "X-HTTP-Method-Override: GET" -H "X-HTTP-Method: GET" -H "X-Method-Override: GET" \
		"$LOCAL_BASE_URL/v1/x?_method=GET&a=b"'`), "/v1/x?a=b [] [] []")
}

// guestPython runs a Python script in a guest. The script can open connections to
// the API and to the proxy, and send a request on one. The variable url is the argument.
func guestPython(w *harness.World, script, url string) string {
	w.T.Helper()
	w.Write("project/client.py", `import http.client, os, sys
url = sys.argv[1]
def connect(variable): return http.client.HTTPConnection(os.environ[variable].removeprefix("http://"))
def api(): return connect("LOCAL_BASE_URL")
def proxy(): return connect("http_proxy")
def fetch(connection, target, body=None):
    connection.request("POST" if body else "GET", target, body)
    response = connection.getresponse()
    return "%d %s" % (response.status, response.read().decode())
`+script)
	return w.Sh(`qubicle run $L -- python3 client.py "$1"`, url)
}

func TestIdleConnectionsHoldNoSlot(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		url := withLocalAPI(w, func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "served") })
		// All connections stay open, and each is used again after the others.
		out := guestPython(w, `
connections = [(api(), "/v1/x") for _ in range(200)] + [(proxy(), url + "/v1/x") for _ in range(200)]
for connection, target in connections * 2:
    result = fetch(connection, target, b"body")
    assert result == "200 served\n", result
    print(result, end="")
`, url)
		harness.Equal(t, strings.Count(out, "200 served\n"), 800)
		out = w.Sh(`qubicle run $L -- sh -c 'curl -sS -Z --parallel-max 200 --parallel-immediate --no-progress-meter "$LOCAL_BASE_URL/v1/[1-200]"'`)
		harness.Equal(t, strings.Count(out, "served\n"), 200)
	})
}

func TestPlainHTTPReusesItsConnection(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	url := withLocalAPI(w, func(out http.ResponseWriter, r *http.Request) { fmt.Fprint(out, r.RemoteAddr) })
	harness.Equal(t, guestPython(w, "c = proxy()\nprint(len({fetch(c, url) for _ in range(5)}))", url), "1\n")
	harness.Equal(t, strings.Count(w.Sh("qubicle log"), "connect allow"), 1)
}

func TestARequestWithNoSlotGetsAnError(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	url := withLocalAPI(w, func(out http.ResponseWriter, r *http.Request) {
		out.(http.Flusher).Flush()
		if r.URL.Path == "/v1/endless" {
			<-r.Context().Done()
		}
	})
	out := guestPython(w, `
from concurrent.futures import ThreadPoolExecutor
def hold(connection, target):
    connection.request("GET", target)
    return connection, connection.getresponse()
held = [hold(api(), "/v1/endless") for _ in range(20)] + [hold(proxy(), url + "/v1/endless") for _ in range(104)]
print(*ThreadPoolExecutor(2).map(fetch, [api(), proxy()], ["/v1/x", url], [bytes(8 << 20)] * 2))
for closable in held[0]: closable.close()
print("afterwards", fetch(api(), "/v1/x"))
`, url)
	harness.Equal(t, strings.Count(out, "503 qubicle: no slot became free"), 2)
	harness.Contains(t, out, "limit of 124 connections and API requests\nhint: use fewer at once", "limit of 104 open connections\nhint: use fewer at once", "afterwards 200")
}

func TestAPIRequestsStreamBothWays(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	var upgrades atomic.Int32
	url := withLocalAPI(w, func(out http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") != "" {
			upgrades.Add(1)
		}
		_ = http.NewResponseController(out).EnableFullDuplex()
		for word := make([]byte, 4); ; {
			if _, err := io.ReadFull(r.Body, word); err != nil {
				break
			}
			_, _ = out.Write(word)
			out.(http.Flusher).Flush()
		}
		if r.URL.Path == "/v1/cut" {
			panic(http.ErrAbortHandler)
		}
	})
	out := guestPython(w, `
import subprocess
c = api()
c.putrequest("POST", "/v1/echo")
c.putheader("Content-Length", "8")
c.endheaders(b"ping")
response = c.getresponse()
first = response.read(4)
c.send(b"pong")
print(first + response.read())
print(fetch(api(), "/refused", bytes(8 << 20)))
c.request("GET", "/v1/x", headers={"Connection": "Upgrade", "Upgrade": "h2c"})
print("upgrade", c.getresponse().status)
for version in "--http1.1", "--http1.0":
    print(version, subprocess.run(["curl", "-s", version, "-d", "part", os.environ["LOCAL_BASE_URL"] + "/v1/cut"], capture_output=True).returncode)
`, url)
	// The statuses are curl's for a partial response and for a reset.
	harness.Contains(t, out, "b'pingpong'", "403 qubicle: that method and path", `add "POST /refused" to paths`, "upgrade 426", "--http1.1 18", "--http1.0 56")
	harness.Equal(t, upgrades.Load(), 0)
}

func TestTheIdleLimitNamesItself(t *testing.T) {
	const explanation = "the gateway's idle limit ended the connection; to wait longer, raise idle in the profile's gateway table"
	t.Parallel()
	for name, c := range map[string]struct{ command, output string }{
		"API":             {`curl -s $LOCAL_BASE_URL/v1/silent`, "no data moved for 2s, so " + explanation},
		"API upload":      {`curl -s -H "Content-Length: 100" -d short $LOCAL_BASE_URL/v1/silent`, explanation},
		"API response":    {`curl -s $LOCAL_BASE_URL/v1/started; echo status $?`, "started status 18"},
		"plain HTTP":      {`curl -s --noproxy "" $0/v1/silent`, explanation},
		"CONNECT":         {`curl -s --noproxy "" -p $0/v1/silent; echo status $?`, "status 56"},
		"ssh's own error": {`ssh -o "ProxyCommand=$(ssh -G example.com | sed -n "s/^proxycommand //p")" -p $1 127.0.0.1 2>&1; true`, "raise idle in the profile's gateway table"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			silent := harness.ServeTCP(t, func(conn *net.TCPConn) {
				request := make([]byte, 4096)
				n, _ := conn.Read(request)
				if strings.Contains(string(request[:n]), "/v1/started") {
					fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nstarted ")
				}
				_, _ = io.Copy(io.Discard, conn)
			})
			w.ConfigureGateway(fmt.Sprintf("idle = \"2s\"\nallow = [%q]\n[profile.default.gateway.api.local]\nupstream = \"http://%[1]s\"\npaths = [\"/v1/*\"]\n", silent))
			_, port, _ := net.SplitHostPort(silent)
			harness.Contains(t, w.Sh(`qubicle exec -- sh -c "$@"`, c.command, "http://"+silent, port), c.output)
			harness.Eventually(t, func() bool { return strings.Contains(w.Sh("qubicle log"), " close ") }, "the close record")
			harness.Contains(t, w.Sh("qubicle log | grep ' close '"), "close allow", "no data moved for 2s, so "+explanation)
		})
	}
}
