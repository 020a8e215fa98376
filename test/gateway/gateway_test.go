package gateway

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"qubicle/test/harness"
)

func TestEgress(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh("git init -q ../site/r; cd ../site/r; git commit -q --allow-empty -m served; git update-server-info; echo hello >../hello")
		files := http.FileServer(http.Dir(w.Path("site")))
		plain, secure, unlisted := httptest.NewServer(files), w.ServeTLS(files), httptest.NewServer(files)
		defer plain.Close()
		defer unlisted.Close()
		echo := harness.ServeTCP(t, func(c *net.TCPConn) { // answers only after the end of its input
			all, _ := io.ReadAll(c)
			_, _ = c.Write(all)
		})
		w.ConfigureGateway(fmt.Sprintf("unlisted = \"deny\"\nallow = [%q, %q, %q]\n", plain.Listener.Addr(), secure.Listener.Addr(), echo))

		harness.Equal(t, w.Sh(`qubicle run $L -- sh -ec '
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

		p := w.Start(`qubicle run $L -- sh -c 'curl -sw "%{http_code}\n" http://example.com/; curl -sS https://example.org; curl -sS --noproxy "" $0
			curl -sSk --noproxy "" --connect-to other.example.com:443:${1#https://} https://other.example.com/hello' "$@"`, unlisted.URL, secure.URL)
		p.Exits(35, "403", `denied  example.com:80: under [profile.default.gateway], allow = ["example.com"]`, "denied  example.org:443")
		harness.Contains(t, p.Stdout.String(), "denied example.com:80", "403\n", "denied "+unlisted.Listener.Addr().String())
		log := w.Sh("qubicle log | grep -v 'Z run '")
		harness.Contains(t, log, "connect deny by=rule host=example.org:443", "received=5000001", "sent=5000001", "TLS server name")
		harness.Equal(t, strings.Contains(log+p.Stdout.String(), "hello"), false)
	})
}

// TestToolsFindTheProxy has each tool ask for a name that is denied, which the
// gateway does without looking it up.
func TestToolsFindTheProxy(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.ConfigureGateway("unlisted = \"deny\"\n")
	w.Write("project/Get.java", `class Get { public static void main(String[] a) throws Exception { java.net.URI.create(a[0]).toURL().openStream(); } }`)
	w.Sh(`qubicle run -- sh -c 'git ls-remote https://git.example.com/r; git ls-remote ssh://ssh.example.com/r
		GOPROXY=https://go.example.com GOFLAGS= go install example.com/m@v1.0.0
		python3 -m pip download --retries 0 -i https://pip.example.com/ p
		java Get.java https://java.example.com/; true'`)
	harness.Equal(t, w.Sh(`qubicle show | sed -n 's/^denied *\([^ ]*\):.*/\1/p' | xargs`),
		"git.example.com:443 ssh.example.com:22 go.example.com:443 pip.example.com:443 java.example.com:443\n")
}

func TestAnUnlistedHostIsOneQuestion(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		n := w.WithNotifier()
		w.ConfigureGateway("")
		p := w.Start(`qubicle run $L -- curl -sv -Z --parallel-immediate 'http://Example.com/[1-5]'`)
		harness.Eventually(t, func() bool { return strings.Count(p.Stderr.String(), "> GET ") == 5 }, "five requests from %s", p)
		shown := n.Answer("deny")
		p.Exits(0, "denied  example.com:80")
		harness.Contains(t, shown.Body, "host: example.com:80")
		harness.Equal(t, strings.Count(p.Stdout.String(), "the person said no"), 5)
		harness.Equal(t, len(n.Shown), 0)
	})
}

func TestIdleLimitsAndNoTotalOnes(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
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
	w.ConfigureGateway(fmt.Sprintf("idle = \"4s\"\nallow = [%q]\n[profile.default.gateway.api.local]\nupstream = %q\npaths = [\"/v1/*\"]\n", events.Listener.Addr(), events.URL))
	var all []*harness.Process
	for _, target := range []string{"--noproxy '' " + events.URL, "--noproxy '' -p " + events.URL, "$LOCAL_BASE_URL/v1/events"} {
		all = append(all, w.Start(`qubicle exec -- sh -c "curl -sSN $1"`, target))
	}
	for _, p := range all {
		p.Prints("data: 0")
		next <- struct{}{}
	}
	for _, p := range all {
		if status := p.Status(); status != curlPartialFile && status != curlReceiveError {
			t.Errorf("status %d, want that of a transfer that was cut: %s", status, p)
		}
		harness.Contains(t, p.Stdout.String(), "data: 11\n\n")
	}
}

func TestAPIKeysStayOutside(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		var seen harness.Buffer
		upstream := w.ServeTLS(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(&seen, r.URL, r.Header["X-Api-Key"], r.Header["Authorization"], r.Header["X-Goog-Api-Key"], r.Header["Cookie"], string(body))
			switch r.URL.Path {
			case "/v1/models/moved":
				http.Redirect(out, r, "/elsewhere", http.StatusTemporaryRedirect)
			case "/v1/models/wrong":
				http.Error(out, "bad key "+r.Header.Get("X-Api-Key"), http.StatusUnauthorized)
			}
		}))
		w.Write("home/key", "\ufeff"+harness.APIKey+"\r\n")
		var apis string
		for _, name := range []string{"anthropic", "openai", "gemini"} {
			apis += fmt.Sprintf("[profile.default.gateway.api.%s]\nkey_file = \"~/key\"\nupstream = %q\n", name, upstream.URL)
		}
		w.ConfigureGateway(apis)
		out := w.Sh(`qubicle run $L -- sh -c 'get() { curl -s --path-as-is -w "%{http_code}\n" -H "x-api-key: own" -H "Authorization: own" -b own=1 "$@"; }
			get -d {} "$ANTHROPIC_BASE_URL/v1/messages?beta=true"; get -X POST $OPENAI_BASE_URL/responses
			get -X POST "$GOOGLE_GEMINI_BASE_URL/v1beta/models/m:generateContent?key=own&alt=sse"
			for p in v1/files v1/models/../files v1/models/..%2ffiles v1/models/moved v1/models/wrong; do get $ANTHROPIC_BASE_URL/$p | tail -n 1; done
			get $ANTHROPIC_BASE_URL/v1/models/wrong; env; cat /proc/*/environ /proc/*/cmdline; grep -r "" ~ /tmp; true'; qubicle log`)
		harness.Contains(t, out, "200\n200\n200\n403\n403\n403\n502\n401\nbad key "+strings.Repeat("*", len(harness.APIKey))+"\n", "ANTHROPIC_API_KEY=qubicle-placeholder")
		harness.Equal(t, strings.Contains(out, harness.APIKey), false)
		harness.Equal(t, strings.ReplaceAll(seen.String(), harness.APIKey, "KEY"), `/v1/messages?beta=true [KEY] [] [] [] {}
/v1/responses [] [Bearer KEY] [] [] 
/v1beta/models/m:generateContent?alt=sse [] [] [KEY] [] 
/v1/models/moved [KEY] [] [] [] 
/v1/models/wrong [KEY] [] [] [] 
/v1/models/wrong [KEY] [] [] [] 
`)

		// A subscription token goes as a bearer token, and only to a server that is verified.
		w.Write("home/key", "sk-ant-oat01-dummy\n")
		const call = `qubicle run $L -- sh -c 'echo $CLAUDE_CODE_OAUTH_TOKEN; curl -s -X POST $ANTHROPIC_BASE_URL/v1/messages'`
		harness.Contains(t, w.Sh(call)+seen.String(), "qubicle-placeholder", "[] [Bearer sk-ant-oat01-dummy]")
		harness.Contains(t, w.Sh("rm ca.pem; "+call), "unknown authority")
	})
}

func TestGatewayMistakes(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("home/key", harness.APIKey)
	w.Sh("chmod 640 ~/key")
	for toml, said := range map[string]string{
		"\nallow = [\"example.com/org/*\"]":                                           `config.toml:3: "example.com/org/*" in allow could never match`,
		"[profile.default.gateway.api.openai]\nkey_file = \"~/key\"":                  "chmod 600",
		"[profile.default.gateway.api.openai]\nkey_file = \"" + harness.APIKey + "\"": "key_file: it is not a full path",
		"[profile.default.gateway.api.openai]":                                        "has no key",
		"[profile.default.gateway.api.antropic]":                                      "no known API",
		"[profile.default.gateway.api.openai]\nupstream = \"http://example.com\"":     "unencrypted",
	} {
		w.ConfigureGateway(toml)
		p := w.Start("qubicle run -- true")
		p.Exits(125, said)
		harness.Equal(t, strings.Contains(p.Stderr.String(), harness.APIKey), false)
		if strings.Contains(toml, harness.APIKey) {
			continue // this one stops the caller too
		}
		p = w.Start("qubicle run --layer qubes -- sh -c 'echo ${http_proxy-none}'")
		p.Exits(0, "no network for this run", "its configuration has a mistake")
		harness.Equal(t, p.Stdout.String(), "none\n")
	}
	w.Configure("[profile.default]\nenv = [\"OPENAI_API_KEY\"]\n")
	w.Start("qubicle run -- true").Exits(125, "config.toml:2: env would give OPENAI_API_KEY to the agent")

	// A key in the environment is for a known agent, and not for any command.
	w.Configure("")
	w.Write("home/bin/claude", "#!/bin/sh\necho ${ANTHROPIC_API_KEY-none}\n")
	harness.Equal(t, w.Sh(`chmod +x ~/bin/claude; cp ~/bin/claude ~/bin/other; export ANTHROPIC_API_KEY=`+harness.APIKey+`; qubicle run -- ~/bin/claude; qubicle run -- ~/bin/other`),
		"qubicle-placeholder-not-a-key\nnone\n")

	w.ConfigureGateway("max_calls = 1\n")
	const call = "QREXEC_REMOTE_DOMAIN=disp1 exec qubicle-gateway serve qubicle.Gateway < <(echo qubicle.Gateway 2; exec sleep 100 2>&-)"
	w.Daemon(call).Prints("{")
	w.Start(call).Prints("already has 1 calls")
}

func BenchmarkGateway(b *testing.B) {
	w := harness.NewWorld(b)
	source := harness.ServeTCP(b, func(c *net.TCPConn) {
		var size int64
		if request, err := http.ReadRequest(bufio.NewReader(c)); err == nil {
			size, _ = strconv.ParseInt(request.URL.Path[1:], 10, 64)
		}
		fmt.Fprintf(c, "HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n", size)
		for block := make([]byte, 256<<10); size > 0; size -= int64(len(block)) {
			_, _ = c.Write(block[:min(size, int64(len(block)))])
		}
	})
	w.ConfigureGateway(fmt.Sprintf("allow = [%q]\n", source))
	port := harness.FreePort(b)
	w.Daemon("exec socat UNIX-LISTEN:../hop,fork TCP:$1", source)
	w.Daemon("exec socat TCP-LISTEN:$1,bind=127.0.0.1,fork,reuseaddr UNIX:../hop", port)
	const tunnel = `qubicle run -- curl -sS --noproxy '' -p -o /dev/null `
	b.Run("1GB_beside_two_socats", func(b *testing.B) {
		harness.Compare(b, 7, func() { w.Sh(tunnel + "http://" + source + "/1000000000") }, func() { w.Sh("curl -sS -o /dev/null http://127.0.0.1:" + port + "/1000000000") })
	})
	b.Run("1000_connections_beside_direct", func(b *testing.B) {
		target := "'http://" + source + "/0?[1-1000]'"
		harness.Compare(b, 5, func() { w.Sh(tunnel + target) }, func() { w.Sh("curl -sS -o /dev/null " + target) })
	})
	b.Run("100_parallel_downloads", func(b *testing.B) {
		// Caller and guest, read once the downloads are done.
		p := w.Start(`exec qubicle run -- sh -c "curl -sS --no-progress-meter --noproxy '' -p -Z --parallel-immediate --parallel-max 100 'http://$1/20000000?[1-100]' >/dev/null; echo done; sleep 100"`, source)
		p.Prints("done")
		peak, _ := strconv.ParseFloat(w.Sh(`awk '/VmHWM/ { sum += $2 } END { printf sum }' /proc/$1/status /proc/$2/status`,
			strconv.Itoa(p.Cmd.Process.Pid), strconv.Itoa(p.Descendant("serve qubicle.Run"))), 64)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(peak/1024, "peak-MiB")
		harness.Must(b, p.Cmd.Process.Signal(os.Interrupt))
		p.Exits(130)
	})
}
