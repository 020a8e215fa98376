package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"qubicle/test/harness"
)

// inRun starts a run that waits, and returns a function that makes work for a shell in it.
func inRun(w *harness.World) func(script string) func() {
	w.Sh("qubicle run -d -- sleep 3600")
	return func(script string) func() { return w.DirectCommand("qubicle", "shell", "--", "sh", "-ec", script) }
}

func BenchmarkTransparentConnections(b *testing.B) {
	w := harness.NewWorld(b)
	internet := w.WithInternet()
	internet.Route("example.com:7", harness.ServeTCP(b, func(c *net.TCPConn) { fmt.Fprint(c, "!") }))
	internet.Configure(`allow = ["example.com:7"]`)
	w.Write("project/connect.py", `import socket, sys
for _ in range(500):
    if sys.argv[1] == "proxy":
        s = socket.create_connection(("127.0.0.1", 18118))
        s.sendall(b"CONNECT example.com:7 HTTP/1.1\r\nHost: example.com:7\r\n\r\n")
    else:
        s = socket.create_connection(("example.com", 7))
    while not s.recv(100).endswith(b"!"): pass
    s.close()
`)
	shell := inRun(w)
	b.Run("beside_the_proxy", func(b *testing.B) {
		harness.Compare(b, 9, shell("python3 connect.py direct"), shell("python3 connect.py proxy"))
	})
}

func BenchmarkCloneThroughAGitRule(b *testing.B) {
	w := harness.NewWorld(b)
	goTrees(w, 1)
	internet := w.WithInternet()
	forge := internet.ServeForge()
	internet.Configure(harness.ForgeRules)
	w.Sh("git clone -q --bare . ~/forge/acme/app.git; rm -rf .git src1")
	shell := inRun(w)
	direct := strings.Replace(forge.URL, "://", "://me:"+harness.APIKey+"@", 1) + "/acme/app.git"
	b.Run("beside_a_direct_clone", func(b *testing.B) {
		harness.Compare(b, 5, shell("git clone -q --bare https://git.example.com/acme/app.git /tmp/c; rm -rf /tmp/c"), func() {
			w.Sh(`git -c http.sslCAInfo=$HOME/ca.pem clone -q --bare "$1" ../c; rm -rf ../c`, direct)
		})
	})
}

// BenchmarkCheckingAModelCall compares an API that is checked and has a budget with one that has no format.
func BenchmarkCheckingAModelCall(b *testing.B) {
	w := harness.NewWorld(b)
	model := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		time.Sleep(time.Second)
		fmt.Fprint(out, `{"usage": {"input_tokens": 1, "output_tokens": 1}}`)
	}))
	defer model.Close()
	w.ConfigureGateway(fmt.Sprintf(`api.anthropic = { upstream = %q, provider_tools = "none", max_tokens = 100000000 }
api.plain = { upstream = %[1]q, paths = ["/v1/messages"] }`, model.URL))
	source, err := os.ReadFile(harness.Source("vm-side/host/call/call.go"))
	harness.Must(b, err)
	message, _ := json.Marshal(map[string]any{"role": "user", "content": []map[string]string{{"type": "text", "text": string(source[:2000])}}})
	w.Write("project/request", `{"max_tokens": 1, "messages": [`+strings.Repeat(string(message)+",", 5_000_000/len(message))+"{}]}")
	shell := inRun(w)
	b.Run("beside_an_unchecked_one", func(b *testing.B) {
		const call = "curl -fsS -HExpect: --data-binary @request $%s_BASE_URL/v1/messages"
		harness.Compare(b, 5, shell(fmt.Sprintf(call, "ANTHROPIC")), shell(fmt.Sprintf(call, "PLAIN")))
	})
}
