package test

import (
	"bufio"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"
)

const realKey = "dummy-real-key-0123456789"

// serveTCP serves each connection to a new port of loopback.
func serveTCP(t testing.TB, handle func(*net.TCPConn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return listener.Addr().String()
}

// serveTLS serves HTTPS, with the certificate in the project's ca.pem.
func (w *world) serveTLS(handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	w.t.Cleanup(server.Close)
	w.write("project/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return server
}

// gateway configures it, here and in its qube, which shares the user's home.
func (w *world) gateway(toml string) {
	w.write("bed/agent-gateway/env", "HOME="+w.path("home")+"\nSSL_CERT_FILE="+w.path("project/ca.pem")+"\n")
	w.env = append(w.env, "SSL_CERT_FILE="+w.path("project/ca.pem"))
	w.configure("[profile.default.gateway]\n" + toml)
}

func TestEgress(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.sh("git init -q ../site/r; cd ../site/r; git commit -q --allow-empty -m served; git update-server-info; echo hello >../hello")
		files := http.FileServer(http.Dir(w.path("site")))
		plain, secure, unlisted := httptest.NewServer(files), w.serveTLS(files), httptest.NewServer(files)
		defer plain.Close()
		defer unlisted.Close()
		echo := serveTCP(t, func(c *net.TCPConn) { // answers only after the end of its input
			all, _ := io.ReadAll(c)
			_, _ = c.Write(all)
		})
		w.gateway(fmt.Sprintf("unlisted = \"deny\"\nallow = [%q, %q, %q]\n", plain.Listener.Addr(), secure.Listener.Addr(), echo))

		equal(t, w.sh(`qubicle run $L -- sh -ec '
			curl -sS $0/hello
			export no_proxy= NO_PROXY=
			curl -sS $0/hello
			curl -sS http://localhost:${0##*:}/hello
			curl -sS --cacert ca.pem $1/hello
			curl -sS --cacert ca.pem -x $QUBICLE_SOCKS_PROXY $1/hello
			git -c http.sslCAInfo=$PWD/ca.pem clone -q $1/r/.git /tmp/r; git -C /tmp/r log --format=%s
			(printf x; head -c 5000000 /dev/urandom) >/tmp/in
			socat -t 100 - PROXY:127.0.0.1:$2,proxyport=${http_proxy##*:} </tmp/in | cmp - /tmp/in
			' "$@"; qubicle exec -- curl -sS $1/hello`, plain.URL, secure.URL, echo), "hello\nhello\nhello\nhello\nhello\nserved\nhello\n")

		p := w.start(`qubicle run $L -- sh -c 'curl -sw "%{http_code}\n" http://example.com/; curl -sS https://example.org; curl -sS --noproxy "" $0
			curl -sSk --noproxy "" --connect-to other.example.com:443:${1#https://} https://other.example.com/hello' "$@"`, unlisted.URL, secure.URL)
		p.exits(35, "403", `denied  example.com:80: under [profile.default.gateway], allow = ["example.com"]`, "denied  example.org:443")
		contains(t, p.stdout.String(), "denied example.com:80", "403\n", "denied "+unlisted.Listener.Addr().String())
		log := w.sh("qubicle log | grep -v 'Z run '")
		contains(t, log, "connect deny by=rule host=example.org:443", "received=5000001", "sent=5000001", "TLS server name")
		equal(t, strings.Contains(log+p.stdout.String(), "hello"), false)
	})
}

// TestToolsFindTheProxy has each tool ask for a name that is denied, which the
// gateway does without looking it up.
func TestToolsFindTheProxy(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.gateway("unlisted = \"deny\"\n")
	w.write("project/Get.java", `class Get { public static void main(String[] a) throws Exception { new java.net.URL(a[0]).openStream(); } }`)
	w.sh(`qubicle run -- sh -c 'git ls-remote https://git.example.com/r; git ls-remote ssh://ssh.example.com/r
		GOPROXY=https://go.example.com GOFLAGS= go install example.com/m@v1.0.0
		python3 -m pip download --retries 0 -i https://pip.example.com/ p
		java Get.java https://java.example.com/; true'`)
	equal(t, w.sh(`qubicle show | sed -n 's/^denied *\([^ ]*\):.*/\1/p' | xargs`),
		"git.example.com:443 ssh.example.com:22 go.example.com:443 pip.example.com:443 java.example.com:443\n")
}

func TestAnUnlistedHostIsOneQuestion(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		n := w.withNotifier()
		w.gateway("")
		p := w.start(`qubicle run $L -- curl -sv -Z --parallel-immediate 'http://Example.com/[1-5]'`)
		eventually(t, func() bool { return strings.Count(p.stderr.String(), "> GET ") == 5 }, "five requests from %s", p)
		shown := n.answer("deny")
		p.exits(0, "denied  example.com:80")
		contains(t, shown.body, "host: example.com:80")
		equal(t, strings.Count(p.stdout.String(), "the person said no"), 5)
		equal(t, len(n.shown), 0)
	})
}

func TestIdleLimitsAndNoTotalOnes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const curlPartialFile, curlReceiveError = 18, 56 // after a close, and after a reset
	next := make(chan struct{})
	events := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		for i := range 12 {
			fmt.Fprintf(out, "data: %d\n\n", i)
			out.(http.Flusher).Flush()
			if i == 0 {
				<-next // the first event must arrive on its own
			}
			time.Sleep(500 * time.Millisecond)
		}
		<-r.Context().Done()
	}))
	defer events.Close()
	w.gateway(fmt.Sprintf("idle = \"4s\"\nallow = [%q]\n[profile.default.gateway.api.local]\nupstream = %q\npaths = [\"/v1/*\"]\n", events.Listener.Addr(), events.URL))
	var all []*process
	for _, target := range []string{"--noproxy '' " + events.URL, "--noproxy '' -p " + events.URL, "$LOCAL_BASE_URL/v1/events"} {
		all = append(all, w.start(`qubicle exec -- sh -c "curl -sSN $1"`, target))
	}
	for _, p := range all {
		p.prints("data: 0")
		next <- struct{}{}
	}
	for _, p := range all {
		if status := p.status(); status != curlPartialFile && status != curlReceiveError {
			t.Errorf("status %d, want that of a transfer that was cut: %s", status, p)
		}
		contains(t, p.stdout.String(), "data: 11\n\n")
	}
}

func TestAPIKeysStayOutside(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		var seen buffer
		upstream := w.serveTLS(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(&seen, r.URL, r.Header["X-Api-Key"], r.Header["Authorization"], r.Header["X-Goog-Api-Key"], r.Header["Cookie"], string(body))
			switch r.URL.Path {
			case "/v1/models/moved":
				http.Redirect(out, r, "/elsewhere", http.StatusTemporaryRedirect)
			case "/v1/models/wrong":
				http.Error(out, "bad key "+r.Header.Get("X-Api-Key"), http.StatusUnauthorized)
			}
		}))
		w.write("home/key", "\ufeff"+realKey+"\r\n")
		var apis string
		for _, name := range []string{"anthropic", "openai", "gemini"} {
			apis += fmt.Sprintf("[profile.default.gateway.api.%s]\nkey_file = \"~/key\"\nupstream = %q\n", name, upstream.URL)
		}
		w.gateway(apis)
		out := w.sh(`qubicle run $L -- sh -c 'get() { curl -s --path-as-is -w "%{http_code}\n" -H "x-api-key: own" -H "Authorization: own" -b own=1 "$@"; }
			get -d body "$ANTHROPIC_BASE_URL/v1/messages?beta=true"; get -X POST $OPENAI_BASE_URL/responses
			get -X POST "$GOOGLE_GEMINI_BASE_URL/v1beta/models/m:generateContent?key=own&alt=sse"
			for p in v1/files v1/models/../files v1/models/..%2ffiles v1/models/moved v1/models/wrong; do get $ANTHROPIC_BASE_URL/$p | tail -n 1; done
			get $ANTHROPIC_BASE_URL/v1/models/wrong; env; cat /proc/*/environ /proc/*/cmdline; grep -r "" ~ /tmp; true'; qubicle log`)
		contains(t, out, "200\n200\n200\n403\n403\n403\n502\n401\nbad key [key]\n", "ANTHROPIC_API_KEY=qubicle-placeholder")
		equal(t, strings.Contains(out, realKey), false)
		equal(t, strings.ReplaceAll(seen.String(), realKey, "KEY"), `/v1/messages?beta=true [KEY] [] [] [] body
/v1/responses [] [Bearer KEY] [] [] 
/v1beta/models/m:generateContent?alt=sse [] [] [KEY] [] 
/v1/models/moved [KEY] [] [] [] 
/v1/models/wrong [KEY] [] [] [] 
/v1/models/wrong [KEY] [] [] [] 
`)

		// A subscription token goes as a bearer token, and only to a server that is verified.
		w.write("home/key", "sk-ant-oat01-dummy\n")
		const call = `qubicle run $L -- sh -c 'echo $CLAUDE_CODE_OAUTH_TOKEN; curl -s -X POST $ANTHROPIC_BASE_URL/v1/messages'`
		contains(t, w.sh(call)+seen.String(), "qubicle-placeholder", "[] [Bearer sk-ant-oat01-dummy]")
		contains(t, w.sh("rm ca.pem; "+call), "unknown authority")
	})
}

func TestGatewayMistakes(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("home/key", realKey)
	w.sh("chmod 640 ~/key")
	for toml, said := range map[string]string{
		"\nallow = [\"example.com/org/*\"]":                                       `config.toml:3: "example.com/org/*" in allow could never match`,
		"[profile.default.gateway.api.openai]\nkey_file = \"~/key\"":              "chmod 600",
		"[profile.default.gateway.api.openai]\nkey_file = \"" + realKey + "\"":    "key_file: it is not a full path",
		"[profile.default.gateway.api.openai]":                                    "has no key",
		"[profile.default.gateway.api.antropic]":                                  "no known API",
		"[profile.default.gateway.api.openai]\nupstream = \"http://example.com\"": "unencrypted",
	} {
		w.gateway(toml)
		p := w.start("qubicle run -- true")
		p.exits(125, said)
		equal(t, strings.Contains(p.stderr.String(), realKey), false)
		if strings.Contains(toml, realKey) {
			continue // this one stops the caller too
		}
		p = w.start("qubicle run --layer qubes -- sh -c 'echo ${http_proxy-none}'")
		p.exits(0, "no network for this run", "its configuration has a mistake")
		equal(t, p.stdout.String(), "none\n")
	}
	w.configure("[profile.default]\nenv = [\"OPENAI_API_KEY\"]\n")
	w.start("qubicle run -- true").exits(125, "config.toml:2: env would give OPENAI_API_KEY to the agent")

	// A key in the environment is for a known agent, and not for any command.
	w.configure("")
	w.write("home/bin/claude", "#!/bin/sh\necho ${ANTHROPIC_API_KEY-none}\n")
	equal(t, w.sh(`chmod +x ~/bin/claude; cp ~/bin/claude ~/bin/other; export ANTHROPIC_API_KEY=`+realKey+`; qubicle run -- ~/bin/claude; qubicle run -- ~/bin/other`),
		"qubicle-placeholder-not-a-key\nnone\n")

	w.gateway("max_call = \"1s\"\nunlisted = \"deny\"\n")
	contains(t, w.sh(`qubicle run -- sh -c 'while curl -s http://127.0.0.1:9 --noproxy "" | tee /dev/stderr | grep -q denied; do sleep 0.2; done' 2>&1`), "max_call")
	w.gateway("max_calls = 1\n")
	const call = "QREXEC_REMOTE_DOMAIN=disp1 exec qubicle serve qubicle.Gateway < <(echo qubicle.Gateway 1; exec sleep 100 2>&-)"
	w.daemon(call).prints("{}")
	w.start(call).prints("already has 1 calls")
}

func BenchmarkGateway(b *testing.B) {
	w := newWorld(b)
	source := serveTCP(b, func(c *net.TCPConn) {
		var size int64
		if request, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			size, _ = strconv.ParseInt(request.URL.Path[1:], 10, 64)
		}
		fmt.Fprintf(c, "HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n", size)
		for block := make([]byte, 256<<10); size > 0; size -= int64(len(block)) {
			_, _ = c.Write(block[:min(size, int64(len(block)))])
		}
	})
	w.gateway(fmt.Sprintf("allow = [%q]\n", source))
	port := freePort(b)
	w.daemon("exec socat UNIX-LISTEN:../hop,fork TCP:$1", source)
	w.daemon("exec socat TCP-LISTEN:$1,bind=127.0.0.1,fork,reuseaddr UNIX:../hop", port)
	const tunnel = `qubicle run -- curl -sS --noproxy '' -p -o /dev/null `
	b.Run("1GB_beside_two_socats", func(b *testing.B) {
		paired(b, 3, func() { w.sh(tunnel + "http://" + source + "/1000000000") }, func() { w.sh("curl -sS -o /dev/null http://127.0.0.1:" + port + "/1000000000") })
	})
	b.Run("1000_connections_beside_direct", func(b *testing.B) {
		target := "'http://" + source + "/0?[1-1000]'"
		paired(b, 5, func() { w.sh(tunnel + target) }, func() { w.sh("curl -sS -o /dev/null " + target) })
	})
	b.Run("100_parallel_downloads", func(b *testing.B) {
		// Caller and guest, read once the downloads are done.
		p := w.start(`exec qubicle run -- sh -c "curl -sS --no-progress-meter --noproxy '' -p -Z --parallel-immediate --parallel-max 100 'http://$1/20000000?[1-100]' >/dev/null; echo done; sleep 100"`, source)
		p.prints("done")
		peak, _ := strconv.ParseFloat(w.sh(`awk '/VmHWM/ { sum += $2 } END { printf sum }' /proc/$1/status /proc/$2/status`,
			strconv.Itoa(p.cmd.Process.Pid), strconv.Itoa(p.below("serve qubicle.Run"))), 64)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(peak/1024, "peak-MiB")
		must(b, p.cmd.Process.Signal(os.Interrupt))
		p.exits(130)
	})
}
