package gateway

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// noProxy starts a command that has heard of no proxy.
const noProxy = "env -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY -u NODE_USE_ENV_PROXY "

func hello(out http.ResponseWriter, r *http.Request) { fmt.Fprintln(out, "hello from", r.Host) }

func TestAProgramNeedsNoProxySettings(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		internet := w.WithInternet()
		internet.ServeTLS("example.com", http.HandlerFunc(hello))
		banner := harness.ServeTCP(t, func(c *net.TCPConn) {
			fmt.Fprint(c, "first ")
			_, _ = io.Copy(c, c)
		})
		internet.Route("raw.example.com:5000", banner)
		internet.Route("203.0.113.7:5000", banner)
		internet.Configure(`allow = ["example.com", "raw.example.com:5000", "203.0.113.7:5000"]`)
		w.Write("project/raw.py", `import socket
own = socket.create_server(("0.0.0.0", 5000))
for host in "raw.example.com", "RAW.example.com.", "203.0.113.7":
    s = socket.create_connection((host, 5000))
    s.sendall(b"echo")
    s.shutdown(socket.SHUT_WR)
    print(s.makefile().read())
for host in "localhost", "127.0.0.2", "0.0.0.0", "app.localhost", socket.gethostname():
    socket.create_connection((host, 5000))
    own.accept()
`)
		p := w.Start(`qubicle run $L -- `+noProxy+`sh -ec "$1"`, `python3 raw.py; node -e 'fetch("https://example.com").then(r => r.text()).then(console.log)'
			curl -s http://secret.example.net | head -n 1; { curl -sS https://other.example.net 2>&1 || true; } | grep -qE "^curl: .(7|35)"
			fails 6 'not resolve' curl -sS http://nothing.invalid; getent hosts leak.example.net >/dev/null`)
		p.Exits(0, "denied  secret.example.net:80", "denied  other.example.net:443")
		harness.Equal(t, p.Stdout.String(), strings.Repeat("first echo\n", 3)+"hello from example.com\n\nqubicle: the gateway denied secret.example.net:80: no rule allows it\n")
		harness.Equal(t, internet.Asked.String(), "raw.example.com:5000\nraw.example.com:5000\n203.0.113.7:5000\nexample.com:443\n")
	})
}

func TestPsqlReachesAnAllowedDatabase(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	port := harness.FreePort(t)
	w.Daemon(`PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; initdb -N -A trust -U me ~/db >/dev/null; exec postgres -D ~/db -F -k "" -h 127.0.0.1 -p $1`, port)
	internet := w.WithInternet()
	internet.Route("db.example.com:5432", "127.0.0.1:"+port)
	internet.Configure(`allow = ["db.example.com:5432"]`)
	w.Until("pg_isready -h 127.0.0.1 -p $1", port)
	harness.Equal(t, w.Sh(`qubicle exec -- psql -At -h db.example.com -U me postgres -c 'select 6 * 7'`), "42\n")
}

func TestLocalAddressesStayLocalThroughTheProxy(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.ConfigureGateway(`unlisted = "deny"`)
		w.Write("project/f", "mine ")
		p := w.Start(`qubicle run $L -- sh -ec 'busybox httpd -p 3000; for host in 0.0.0.0 127.0.0.2 app.localhost $(hostname); do curl -sS http://$host:3000/f; done'`)
		p.Exits(0)
		harness.Equal(t, p.Stdout.String(), "mine mine mine mine ")
		harness.Equal(t, strings.Contains(p.Stderr.String(), "denied"), false)
	})
}

func TestTheCommandCannotChangeItsNetwork(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Start(`qubicle exec -- $(PATH=$PATH:/usr/sbin command -v ip) route del default`).Exits(2, "Operation not permitted")
	harness.Equal(t, w.Sh(`qubicle exec -- sed -n 's/:.*//p' /proc/net/dev | xargs`), "lo\n")
}

func TestAnUpstreamProxy(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		internet := w.WithInternet()
		internet.ServeTLS("api.example.com", http.HandlerFunc(hello))
		const rules = `allow = ["api.example.com", "blocked.example.com", "*.inside.example.com"]
direct = [".inside.example.com"]
api.local = { upstream = "https://api.example.com", paths = ["/x"] }
`
		internet.Configure(rules)
		out := w.Sh(`qubicle run $L -- sh -c 'curl -sS https://api.example.com $LOCAL_BASE_URL/x http://blocked.example.com http://a.inside.example.com http://10.0.0.1
			env; cat /tmp/.qubicle/*.pem ~/proxy.key 2>&1; true'`)
		harness.Contains(t, out, "hello from api.example.com\nhello from api.example.com\n", "CONNECT blocked.example.com:80 with status 403",
			"a.inside.example.com:80: cannot reach it: its name does not resolve", "denied 10.0.0.1:80")
		harness.Equal(t, internet.Asked.String(), "api.example.com:443\napi.example.com:443\nblocked.example.com:80\n")
		harness.Equal(t, strings.Contains(out, "password") || strings.Contains(out, "Basic"), false)

		w.Write("home/proxy.key", "me:wrong")
		harness.Contains(t, w.Sh(`qubicle run $L -- curl -sS http://api.example.com`), "wants a login (status 407)", "proxy_key_file")
	})
}

func TestMistakesInTheGatewayTable(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("home/text", "no certificate")
	for toml, said := range map[string]string{
		`upstream_proxy = "http://me:hunter2@proxy.example.com"`: "name that in proxy_key_file",
		`upstream_proxy = "socks5://proxy.example.com"`:          `not a URL like "http://proxy.example.com:3128"`,
		`ca_file = "~/text"`:                                                               "holds no certificate",
		`proxy_key_file = "~/text"`:                                                        "must hold one line, USER:PASSWORD",
		`git = [{repo = "git@example.com:a/b.git"}]`:                                       "must be the HTTPS address of one repository",
		`git = [{repo = "https://example.com/a", push = ["refs/tags/*"]}]`:                 "is not a branch",
		`git = [{repo = "https://example.com/a"}, {repo = "https://example.com/a.git"}]`:   "has two tables",
		`api.x = {upstream = "https://example.com", paths = ["/a"], max_tokens = 5}`:       `add format = "anthropic"`,
		`api.x = {upstream = "https://example.com", paths = ["/a"], provider_tools = "x"}`: "a choice of provider tools",
		`api.gemini.login = "chatgpt"`:                                                     "only for the API openai",
	} {
		w.ConfigureGateway(toml)
		p := w.Start("qubicle exec -- true")
		p.Exits(125, "config.toml", said)
		harness.Equal(t, strings.Contains(p.Stderr.String(), "hunter2"), false)
	}
}

func TestDoctorSuggestsTheProxyAndExplainsGitRules(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("home/key", harness.APIKey)
	w.ConfigureGateway("allow = [\"api.example.com\"]\n" + harness.ForgeRules)
	out := w.Sh(`HTTPS_PROXY=http://me:hunter2@proxy.example.com:3128/ NO_PROXY=localhost,.corp.example.com CURL_CA_BUNDLE=/corp.pem qubicle doctor`)
	harness.Contains(t, out, `upstream_proxy = "http://proxy.example.com:3128"`, "proxy_key_file", `direct = ["*.corp.example.com"]`, `ca_file = "/corp.pem"`,
		"whole history", "skips your review", "no right to change workflows", "api.example.com:443 is intercepted and also in allow")
	harness.Equal(t, strings.Contains(out, "hunter2"), false)
}
