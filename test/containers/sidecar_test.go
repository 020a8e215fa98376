package containers

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestAPostgresSidecar(t *testing.T) {
	w := newWorld(t)
	w.PostgresImage("postgres")
	w.Configure(`[profile.default]
		env = ["PGPASSWORD=dummy"]
		[profile.default.sidecar.db]
		image = "postgres"
		env = ["POSTGRES_PASSWORD=dummy"]
		ready = ["pg_isready", "-h", "127.0.0.1"]`)
	const query = ` -- psql -h db -U postgres -Atc 'create table t as select 42' -c 'table t'`
	for _, flags := range []string{"", "--image postgres", "--image postgres --no-sandbox", "--layer qubes"} {
		harness.Equal(t, w.Sh("qubicle run "+flags+query), "SELECT 1\n42\n") // each has a new database
	}
	w.Start("qubicle run --layer sandbox -- true").Exits(125, "no sidecar", "--layer container")
	nothingIsLeft(w)
}

func TestWhatASidecarSharesAndHowItEnds(t *testing.T) {
	w := newWorld(t)
	w.Image("service", "", "--change=USER dev")
	host := harness.FreePort(t)
	w.Daemon("exec busybox httpd -f -p 127.0.0.1:" + host)
	w.Write("project/secret", "secret")
	configure := func(command, ready string) {
		w.Configure(fmt.Sprintf("[profile.default]\nimage = \"tiny\"\ncpus = 0.9\nenv = [\"MINE=1\"]\n[profile.default.sidecar.web]\nimage = \"service\"\ncommand = [\"sh\", \"-c\", %q]\nready = [%s]\n", command, ready))
	}
	configure(`cd /tmp; { id -un; echo $HOME $MINE; sed -n 's/:.*//p' /proc/net/dev; ls /workspace; nc 127.0.0.1 `+host+`; unshare -U true; } >/dev/stdout 2>&1 | cat >report
		httpd -p 8080; exec sleep 602`, `"nc", "127.0.0.1", "8080"`)
	p := w.Start("exec qubicle run -- sh -c 'wget -qO- http://web:8080/report 2>&1; echo ready; sleep 600'")
	p.Prints("ready")
	harness.Contains(t, p.Stdout.String(), "dev\n/home/dev\n    lo\nls: /workspace: No such file", "Connection refused", "Operation not permitted")
	harness.Equal(t, cpuQuota(w, "sleep 602"), "90000\n")
	harness.Must(t, syscall.Kill(p.Descendant("serve qubicle.Run"), syscall.SIGKILL))
	p.Exits(125, "the guest died")
	nothingIsLeft(w)

	configure("echo no password >&2; exit 3", `"false"`)
	w.Start("qubicle run -- true").Exits(125, "the sidecar web did not start: it exited with status 3", "no password")
	configure("sleep 600", `"absent"`)
	w.Start("qubicle run -- true").Exits(125, "the sidecar web did not start", "absent: command not found")
	configure("sleep 600", `"false"`)
	waiting := w.OnTerminal("exec qubicle run -- true")
	waiting.Prints("starting the container, and waiting for the sidecars")
	waiting.Press("\x03")
	waiting.Exits(130)
	nothingIsLeft(w)
	configure("echo bye; nc -l -p 9000; exit 4", `"true"`)
	p = w.Start("exec qubicle run -- sh -c 'until nc web 9000 </dev/null; do sleep 0.1; done; sleep 600'")
	harness.Eventually(t, func() bool {
		return strings.Contains(p.Stderr.String(), "the sidecar web has ended: it exited with status 4")
	}, "a notice from %s", p)
}
