//go:build engines

// Package registries tests real package managers and gh against servers on loopback.
package registries

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// clients has the programs that scripts/setup installs.
const clients = "/opt/qubicle-test/clients/bin"

// server is a registry at registry.example.com that serves the files in ~/served, and wants the token.
// It redirects each archive to storage.example.com, and takes any upload.
type server struct {
	*harness.World
	internet *harness.Internet
	// requests has all that either host has been sent, and uploads the requests that were neither GET nor HEAD.
	requests, uploads harness.Buffer
}

func newServer(t testing.TB) *server { return serverIn(harness.NewWorld(t)) }

func serverIn(w *harness.World) *server {
	s := &server{World: w}
	s.Env = append(s.Env, strings.TrimSpace(s.Sh("echo PATH="+clients+":$PATH")))
	s.internet = s.WithInternet()
	address := s.internet.ServeTLS("registry.example.com", s).Listener.Addr().String()
	s.internet.Route("storage.example.com:443", address)
	s.internet.Route("files.example.com:443", address)
	return s
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	dump, _ := httputil.DumpRequest(r, true)
	_, _ = s.requests.Write(dump)
	_, password, _ := r.BasicAuth()
	hasToken := password == harness.APIKey || strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ") == harness.APIKey
	file := s.Path("home/served" + r.URL.Path)
	switch isRegistry := r.Host == "registry.example.com"; {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		fmt.Fprintln(&s.uploads, r.Method, r.URL)
	case hasToken != isRegistry:
		http.Error(w, "the wrong login", http.StatusUnauthorized)
	case isRegistry && slices.Contains([]string{".tgz", ".zip", ".jar"}, path.Ext(file)):
		http.Redirect(w, r, "https://storage.example.com"+r.URL.Path+"?signature=1", http.StatusFound)
	case fsutil.Exists(file + "/index.json"):
		w.Header().Set("Content-Type", map[bool]string{false: "application/json", true: "application/vnd.pypi.simple.v1+json"}[strings.Contains(file, "/simple/")])
		http.ServeFile(w, r, file+"/index.json")
	default:
		http.ServeFile(w, r, file)
	}
}

// configure adds a registry table. Its first upstream is path on the registry.
func (s *server) configure(kind, path, more string) {
	s.internet.Configure(fmt.Sprintf("[profile.default.gateway.registry.%s]\nupstream = [\"https://registry.example.com%s\"]\nkey_file = \"~/key\"\n%s", kind, path, more))
}

// run runs a script in a guest.
func (s *server) run(script string) *harness.Process {
	return s.Start(`qubicle run -- sh -ec "$1" 2>&1`, script)
}

// prints checks the status of a script in a guest, and its output.
func (s *server) prints(script string, status int, parts ...string) {
	s.T.Helper()
	p := s.run(script)
	p.Exits(status)
	harness.Contains(s.T, strings.Join(strings.Fields(p.Stdout.String()), " "), parts...)
}

// refusesUpload checks that the client itself, and also the summary, names the rule.
func (s *server) refusesUpload(kind, script string, clientSaysWhy bool) {
	s.T.Helper()
	rule := "gateway.registry." + kind + " table serves only installing"
	p := s.run("if " + script + "; then exit 9; fi")
	p.Exits(0)
	own, summary, _ := strings.Cut(p.Stdout.String(), "qubicle: run ")
	harness.Contains(s.T, summary, rule)
	if clientSaysWhy {
		harness.Contains(s.T, strings.Join(strings.Fields(strings.ReplaceAll(own, "│", "")), " "), rule)
	}
	harness.Equal(s.T, s.uploads.String(), "")
}

func daysAgo(days int) string { return time.Now().AddDate(0, 0, -days).UTC().Format(time.RFC3339) }
