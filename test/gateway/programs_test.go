package gateway

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"

	"qubicle/internal/version"
	"qubicle/test/harness"
)

// install puts a copy of the three programs first on PATH.
func install(w *harness.World) {
	w.Sh(`mkdir ../copy; for name in qubicle qubicle-guest qubicle-gateway; do cp "$(command -v $name)" ../copy; done`)
	w.Env = append(w.Env, "PATH="+w.Path("copy")+":"+strings.TrimSpace(w.Sh("echo $PATH")))
}

// A script stands for a gateway that a guest has taken over.
func TestAGatewayThatIsTakenOverHasOnlyItsOwnKeysAndTheNetwork(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	install(w)
	address := harness.ServeTCP(t, func(conn *net.TCPConn) { fmt.Fprintln(conn, "the network") })
	w.Sh(`qubicle run -- true; umask 077; echo own-key >~/own; echo other-key >~/other; echo work >file; ln -s own ~/link`)
	w.Configure("[profile.default.gateway.api.openai]\nkey_file = '~/link'\nmax_requests = 9\n[profile.other.gateway.api.openai]\nkey_file = '~/other'\n")
	w.Env = append(w.Env, "GITHUB_TOKEN=token", "OPENAI_API_KEY=unused")
	w.Write("copy/qubicle-gateway", fmt.Sprintf(`#!/bin/bash
		exec >&2
		cat ~/link; cat </dev/tcp/%s
		echo "sees:" $(find %s ! -type d -printf '%%f ') "variables:" $GITHUB_TOKEN $OPENAI_API_KEY "end"
		read -r -u 7; echo x >>~/link; kill -0 %d; touch $XDG_STATE_HOME/qubicle/locks/planted
		perl -e 'socket(S, 1, 1, 0) or die "Unix socket: $!\n"'
		exit 1`, strings.Replace(address, ":", "/", 1), w.Dir, os.Getpid()))
	for _, command := range []string{"run", "exec"} {
		w.Start("qubicle "+command+" -- touch ran 7<~/other").Exits(125, "the gateway did not start", "7: invalid file descriptor", "own-key", "the network", "sees: link variables: end",
			"Read-only file system", "No such process", "Unix socket: Address family not supported")
		w.Sh("test ! -e ran; test ! -e $RUNS/../locks/planted; rm $RUNS/../budget-locks/planted")
	}
}

func TestNoProcessWithAKeyServesTheCommandsProxy(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default.gateway.api.openai]\n")
	w.Env = append(w.Env, "OPENAI_API_KEY=exported-key")
	for command, proxy := range map[string]string{"exec": "qubicle-guest _network", "run": "qubicle-guest serve"} {
		p := w.Start("exec qubicle " + command + " -- sh -c 'echo ready; sleep 600'")
		p.Prints("ready")
		for name, hasKey := range map[string]bool{proxy: false, "qubicle-gateway _local": true} {
			env, err := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.Descendant(name)))
			harness.Must(t, err)
			harness.Equal(t, strings.Contains(string(env), "exported-key"), hasKey)
		}
		all := harness.Descendants(p.Cmd.Process.Pid)
		harness.Must(t, syscall.Kill(p.Cmd.Process.Pid, syscall.SIGTERM))
		p.Exits(143)
		harness.AllGone(t, all)
	}
}

func TestAMissingOrMismatchedProgramIsNamed(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"qubicle-guest", "qubicle-gateway"} {
		w := harness.NewWorld(t)
		install(w)
		w.Env = append(w.Env, "OURS="+version.Version)
		w.Sh(`perl -pi -e 's/\Q$ENV{OURS}/"9" x length $&/ge' ../copy/$1`, name)
		w.Start("qubicle exec -- true").Exits(125, "qubicle has version "+version.Version+", and "+name+" has 999", "install both from one release")
		doctor := w.Start("qubicle doctor")
		doctor.Exits(1)
		harness.Contains(t, doctor.Stdout.String(), "copy/"+name+" has 999")
		w.Sh("rm ../copy/" + name)
		for _, command := range []string{"run", "exec"} {
			w.Start("qubicle "+command+" -- true").Exits(125, name+" is not installed beside "+w.Path("copy/qubicle"), "hint: install the packages")
		}
	}
}

func TestTheDeathOfTheGatewayOrOfTheProxyIsReported(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.ConfigureGateway(`allow = ["example.com"]`)
	for victim, said := range map[string]string{"qubicle-gateway _local": "the gateway was killed", "qubicle-guest _network": "proxy has died"} {
		p := w.Start("exec qubicle exec -- sh -c 'echo ready; sleep 600'")
		p.Prints("ready")
		harness.Must(t, syscall.Kill(p.Descendant(victim), syscall.SIGKILL))
		harness.Eventually(t, func() bool { return strings.Contains(p.Stderr.String(), said) }, said)
		harness.Must(t, syscall.Kill(p.Cmd.Process.Pid, syscall.SIGTERM))
		p.Exits(143)
	}
	harness.Contains(t, w.Sh("qubicle log"), "the gateway was killed")
}

func TestTheGatewayTrustsCertificatesBehindLinks(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, "trusted") }))
	defer server.Close()
	w.Write("home/real.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	w.ConfigureGateway(fmt.Sprintf(`api.plain = { upstream = %q, paths = ["/v1"], url_env = "URL" }`, server.URL))
	w.Sh("mkdir ~/certs; ln -s ../real.pem ~/certs/link.pem")
	for _, env := range []string{"SSL_CERT_DIR=~/certs", "SSL_CERT_DIR=~/certs SSL_CERT_FILE=~/certs/link.pem", "SSL_CERT_FILE=../home/real.pem"} {
		harness.Equal(t, w.Sh(env+` qubicle exec -- sh -c 'curl -s $URL/v1'`), "trusted")
	}
}
