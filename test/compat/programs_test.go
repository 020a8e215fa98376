package compat

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

// pair is a world with two qubes of interest. One has the released programs and the other the current ones.
type pair struct {
	*harness.World
	oldQube string
}

// bothWays runs test once with the released programs in the qube caller, and once with them in server.
func bothWays(t *testing.T, caller, server string, test func(*testing.T, pair)) {
	t.Parallel()
	for _, qube := range []string{caller, server} {
		t.Run("old_"+qube, func(t *testing.T) {
			t.Parallel()
			test(t, pair{harness.NewWorld(t), qube})
		})
	}
}

// program returns the file that must run in a qube.
func (w pair) program(qube, name string) string {
	if qube == w.oldQube {
		return harness.Released(name)
	}
	return harness.Current(name)
}

// startRun starts a run of script, and checks which programs are the caller and the
// guest. The script does not begin until resume is called. Its stdin is "input\n".
func (w pair) startRun(script string, args ...string) *harness.Process {
	w.T.Helper()
	p := w.Start(`exec qubicle run --layer qubes -- sh -ec "echo waiting; read -r _; $1" sh "${@:2}" \
		< <(exec 2>&-; until test -e ../resume; do kill -0 $$ || exit; sleep 0.1; done; printf '\ninput\n')`, append([]string{script}, args...)...)
	p.Prints("waiting\n")
	harness.CheckExecutable(w.T, p.Cmd.Process.Pid, w.program("work", "qubicle"))
	w.CheckServedBy("qubicle.Run", w.program("agent-dvm", "qubicle"))
	return p
}

func (w pair) resume() { w.Write("resume", "") }

// checkNotice checks that the guest printed notice once, on one line, if the qube is old, and otherwise not at all.
func (w pair) checkNotice(p *harness.Process, qube, notice string) {
	w.T.Helper()
	var got, want string
	for line := range strings.Lines(p.Stderr.String()) {
		if strings.Contains(line, "; update qubicle") {
			got += line
		}
	}
	if qube == w.oldQube {
		want = "qubicle: guest: " + notice + "\n"
	}
	harness.Equal(w.T, got, want)
}

// The other tests would prove nothing if the released programs were built from the checkout.
func TestTheReleasedProgramsAreOld(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	for _, name := range []string{"qubicle", "qubicle-vault", "qubicle-dom0"} {
		const laterPackage = "qubicle/internal/syntax"
		harness.Equal(t, w.Sh(`grep -l "$@"`, laterPackage, harness.Released(name), harness.Current(name)), harness.Current(name)+"\n")
	}
}

func TestFilesCommitsAndStreams(t *testing.T) {
	bothWays(t, "work", "agent-dvm", func(t *testing.T, w pair) {
		w.UseReleaseIn(w.oldQube)
		w.Sh(`echo a >changed; echo b >deleted; git init -q; git add .; git commit -qm First; echo uncommitted >$'caf\xe9'`)
		p := w.startRun(`cat caf*; git log --format=%s; echo aside >&2
			cat >from-stdin; git add from-stdin; git commit -qm Second; git tag v1
			echo more >>changed; chmod +x changed; rm deleted; ln -s changed link; mv caf* "$1"; exit 7`, "new\xff")
		w.resume()
		p.Exits(7, "aside\n", "1 commit")
		harness.Equal(t, p.Stdout.String(), "waiting\nuncommitted\nFirst\n")
		harness.Equal(t, w.Sh(`qubicle apply --accept-risky; test -x changed; cat link from-stdin $'new\xff'`), "a\nmore\ninput\nuncommitted\n")
		w.HasOnly(".git changed from-stdin link new\xff")
		harness.Equal(t, w.Sh(`qubicle undo; qubicle apply --accept-risky --branch b; git merge-base --is-ancestor v1 b; git log --format=%s v1`), "Second\nFirst\n")
	})
}

func TestASignalReachesTheCommand(t *testing.T) {
	bothWays(t, "work", "agent-dvm", func(t *testing.T, w pair) {
		w.UseReleaseIn(w.oldQube)
		p := w.startRun(`trap 'echo terminated >f; exit 42' TERM; echo ready; while :; do sleep 1 || true; done`)
		w.resume()
		p.Prints("ready")
		harness.Must(t, p.Cmd.Process.Signal(syscall.SIGTERM))
		p.Exits(42, "1 file changed")
		harness.Equal(t, w.Sh("qubicle apply; cat f"), "terminated\n")
	})
}

func TestACheckpointOutlivesTheGuest(t *testing.T) {
	bothWays(t, "work", "agent-dvm", func(t *testing.T, w pair) {
		w.Configure("[profile.default]\ncheckpoint = \"200ms\"\n")
		w.UseReleaseIn(w.oldQube)
		p := w.startRun("echo work >f; sleep 600")
		w.resume()
		w.AwaitCheckpoint()
		harness.Must(t, syscall.Kill(w.Service("qubicle serve qubicle.Run"), syscall.SIGKILL))
		p.Exits(125, "the guest died", "last checkpoint")
		harness.Equal(t, w.Sh("qubicle apply; cat f"), "work\n")
	})
}

func TestATunnel(t *testing.T) {
	bothWays(t, "agent-dvm", "agent-gateway", func(t *testing.T, w pair) {
		echo := harness.ServeTCP(t, func(c *net.TCPConn) { // answers only after the end of its input
			all, _ := io.ReadAll(c)
			_, _ = c.Write(all)
		})
		w.ConfigureGateway(fmt.Sprintf("unlisted = \"deny\"\nallow = [%q]\n", echo))
		w.UseReleaseIn(w.oldQube)
		p := w.startRun(`(printf x; head -c 1000000 /dev/urandom) >/tmp/in
			socat -t 100 - PROXY:127.0.0.1:$1,proxyport=${http_proxy##*:} </tmp/in | cmp - /tmp/in
			curl -so /dev/null -w '%{http_code}\n' http://example.com`, echo)
		w.CheckServedBy("qubicle.Gateway", w.program("agent-gateway", "qubicle"))
		w.resume()
		p.Exits(0, "denied  example.com:80")
		harness.Equal(t, p.Stdout.String(), "waiting\n403\n")
		harness.Equal(t, strings.Contains(p.Stderr.String(), "; update qubicle"), false) // this gateway offers no API
	})
}

func TestAnAPICall(t *testing.T) {
	bothWays(t, "agent-dvm", "agent-gateway", func(t *testing.T, w pair) {
		upstream := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(out, r.Method, r.URL.Path, string(body), r.Header.Get("X-Api-Key") == harness.APIKey)
		}))
		defer upstream.Close()
		w.Write("home/key", harness.APIKey)
		w.ConfigureGateway(fmt.Sprintf("[profile.default.gateway.api.anthropic]\nkey_file = \"~/key\"\nupstream = %q\n", upstream.URL))
		w.UseReleaseIn(w.oldQube)
		p := w.startRun(`curl -sS -d {} $ANTHROPIC_BASE_URL/v1/messages; curl -so /dev/null -w '%{http_code}\n' $ANTHROPIC_BASE_URL/v1/files`)
		w.CheckServedBy("qubicle.Gateway", w.program("agent-gateway", "qubicle"))
		w.resume()
		p.Exits(0)
		harness.Equal(t, p.Stdout.String(), "waiting\nPOST /v1/messages {} true\n403\n")
		w.checkNotice(p, "agent-gateway", "the gateway allows more than model calls with its API keys; update qubicle in its template")
	})
}

// signCommit signs a commit in a run, checks that the vault refuses a tag, and verifies the commit outside.
func (w pair) signCommit() *harness.Process {
	w.T.Helper()
	w.UseReleaseIn(w.oldQube)
	// The status of a refused tag depends on the version of git, so only the message counts.
	p := w.startRun("git commit -qS --allow-empty -m Signed; git tag -s -m Release v1 || true")
	w.CheckServedBy("qubicle.Sign", w.program("agent-vault", "qubicle-vault"))
	w.resume()
	p.Exits(0, `no rule allows the use "tag"`)
	harness.Equal(w.T, w.Sh("qubicle apply --branch b; git verify-commit b; git log -1 --format=%s b"), "Signed\n")
	return p
}

func TestAnSSHSignature(t *testing.T) {
	bothWays(t, "agent-dvm", "agent-vault", func(t *testing.T, w pair) {
		w.WithKeys()
		w.Configure(w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))
		p := w.signCommit()
		harness.Contains(t, w.Sh("git cat-file commit b"), "BEGIN SSH SIGNATURE")
		harness.Equal(t, strings.Contains(p.Stderr.String(), "; update qubicle"), false) // this vault offers no OpenPGP key
	})
}

func TestAnOpenPGPSignature(t *testing.T) {
	bothWays(t, "agent-dvm", "agent-vault", func(t *testing.T, w pair) {
		w.WithKeys()
		t.Cleanup(func() { w.Sh("gpgconf --kill all") })
		key := w.Sh(`gpg -q --batch --passphrase '' --quick-gen-key 'Tester <tester@example.com>' ed25519 sign 2>/dev/null; gpg --fingerprint | grep '^   '`)
		w.Configure(fmt.Sprintf("[[profile.default.vault.rule]]\nkey = %q\nuse = [\"commit\"]\naction = \"allow\"\n", strings.TrimSpace(key)))
		p := w.signCommit()
		harness.Contains(t, w.Sh("git cat-file commit b"), "BEGIN PGP SIGNATURE")
		w.checkNotice(p, "agent-vault", "the vault may sign with another subkey than its rule names; update qubicle-vault in its template")
	})
}

func TestTheVaultAsksDom0(t *testing.T) {
	bothWays(t, "agent-vault", "dom0", func(t *testing.T, w pair) {
		w.WithKeys()
		n := w.WithNotifier()
		w.Configure(w.VaultRule("key", "use = [\"commit\"]\naction = \"ask\""))
		w.UseReleaseIn(w.oldQube)
		p := w.startRun("git commit -qS --allow-empty -m Allowed; git commit -qS --allow-empty -m Denied")
		w.CheckServedBy("qubicle.Sign", w.program("agent-vault", "qubicle-vault"))
		w.resume()
		w.CheckServedBy("qubicle.Approve", w.program("dom0", "qubicle-dom0"))
		harness.Contains(t, n.Answer("once").Body, "subject: “Allowed”")
		harness.Contains(t, n.Answer("deny").Body, "subject: “Denied”")
		p.Exits(128, "said no")
		harness.Equal(t, w.Sh("qubicle apply --branch b; git verify-commit b; git log -1 --format=%s b"), "Allowed\n")
	})
}

func TestTheGatewayAsksDom0(t *testing.T) {
	bothWays(t, "agent-gateway", "dom0", func(t *testing.T, w pair) {
		n := w.WithNotifier()
		w.ConfigureGateway("")
		w.UseReleaseIn(w.oldQube)
		p := w.startRun("curl -s http://example.com")
		w.CheckServedBy("qubicle.Gateway", w.program("agent-gateway", "qubicle"))
		w.resume()
		w.CheckServedBy("qubicle.Approve", w.program("dom0", "qubicle-dom0"))
		harness.Contains(t, n.Answer("deny").Body, "host: example.com:80")
		p.Exits(0, "denied  example.com:80")
		harness.Contains(t, p.Stdout.String(), "said no")
	})
}
