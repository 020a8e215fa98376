package harness

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"

	"qubicle/internal/fsutil"
	"qubicle/internal/relay"
)

// ProxyLogin is the dummy USER:PASSWORD that an Internet's proxy wants.
const ProxyLogin = "me:dummy-proxy-password"

// Internet lets a test's loopback servers have names under example.com. The gateway reaches
// them through a proxy that knows those names.
type Internet struct {
	w *World
	// Asked has a line for each CONNECT that the proxy has got with the right login.
	Asked  Buffer
	routes sync.Map
	proxy  string
}

// WithInternet starts the proxy.
func (w *World) WithInternet() *Internet {
	n := &Internet{w: w}
	n.proxy = ServeTCP(w.T, func(client *net.TCPConn) {
		r, err := http.ReadRequest(bufio.NewReader(client))
		if err != nil {
			return
		}
		refuse := func(status string) { fmt.Fprintf(client, "HTTP/1.1 %s\r\n\r\nyou sent %s", status, r.Header) }
		if r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(ProxyLogin)) {
			refuse("407 Login")
			return
		}
		fmt.Fprintln(&n.Asked, r.Host)
		address, _ := n.routes.Load(r.Host)
		server, err := net.Dial("tcp", fmt.Sprint(address))
		if err != nil {
			refuse("403 Forbidden")
			return
		}
		fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
		relay.Join(client, server.(*net.TCPConn))
	})
	w.Write("home/proxy.key", ProxyLogin+"\n")
	w.Write("home/key", APIKey)
	return n
}

// Route gives the server at address the name "host:port".
func (n *Internet) Route(name, address string) { n.routes.Store(name, address) }

// ServeTLS serves HTTPS as host, with a certificate that only ~/ca.pem vouches for.
func (n *Internet) ServeTLS(host string, handler http.Handler) *httptest.Server {
	server := n.w.ServeTLS(handler)
	n.w.Sh("mv ca.pem ~")
	n.Route(host+":443", server.Listener.Addr().String())
	return server
}

// Configure is ConfigureGateway with the proxy, and with ~/ca.pem if that exists. The guest
// also gets the tests' own programs.
func (n *Internet) Configure(toml string) {
	head := fmt.Sprintf("unlisted = \"deny\"\nupstream_proxy = \"http://%s\"\nproxy_key_file = \"~/proxy.key\"\n", n.proxy)
	if fsutil.Exists(n.w.Path("home/ca.pem")) {
		head += "ca_file = \"~/ca.pem\"\n"
	}
	n.w.ConfigureGateway(fmt.Sprintf("%s%s\n[profile.default]\nread_only = [%q]\n", head, toml, Stage+"/bin"))
}

// Forge is git http-backend for the repositories in ~/forge, and an API that repeats each request.
type Forge struct {
	// Requests has a line for each request that came with APIKey.
	Requests Buffer
	// URL reaches the forge without the gateway.
	URL string
	// API, if set, serves the paths below /api/.
	API http.Handler
}

// ServeForge serves a Forge as git.example.com and api.example.com.
func (n *Internet) ServeForge() *Forge {
	f := &Forge{}
	program, err := exec.LookPath("git")
	Must(n.w.T, err)
	backend := &cgi.Handler{Path: program, Args: []string{"http-backend"}, Stderr: io.Discard, Env: []string{
		"GIT_PROJECT_ROOT=" + n.w.Path("home/forge"), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent", "HOME=" + n.w.Path("home"),
	}}
	server := n.ServeTLS("git.example.com", http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") && f.API != nil {
			f.API.ServeHTTP(out, r)
			return
		} else if name, found := strings.CutSuffix(r.URL.Path, "/info/refs"); found && !strings.HasSuffix(name, ".git") { // as GitLab does
			http.Redirect(out, r, name+".git/info/refs?"+r.URL.RawQuery, http.StatusMovedPermanently)
			return
		}
		if _, password, _ := r.BasicAuth(); password != APIKey && r.Header.Get("Authorization") != "Bearer "+APIKey {
			out.Header().Set("WWW-Authenticate", "Basic")
			http.Error(out, "no login", http.StatusUnauthorized)
			return
		}
		fmt.Fprintln(&f.Requests, r.Method, r.RequestURI, r.Header.Get("Git-Protocol"), r.Header.Get("Content-Encoding"), r.TransferEncoding)
		body, _ := io.ReadAll(r.Body)
		if r.Host == "api.example.com" {
			fmt.Fprintf(out, "%s %s %s %s\n", r.Method, r.RequestURI, r.Header.Get("Authorization"), body)
			return
		}
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil // CGI has no chunks
		backend.ServeHTTP(out, r)
	}))
	n.Route("api.example.com:443", server.Listener.Addr().String())
	f.URL = server.URL
	return f
}

// ForgeRules lets the agent push to agent/* of acme/app, and open a pull request.
const ForgeRules = `[[profile.default.gateway.git]]
repo = "https://git.example.com/acme/app.git"
key_file = "~/key"
push = ["agent/*"]
[profile.default.gateway.api.forge]
upstream = "https://api.example.com"
intercept = true
key_file = "~/key"
paths = ["GET /repos/acme/app/issues/**", "POST /repos/acme/app/pulls", "PATCH /projects/acme%2Fapp/*"]
`
