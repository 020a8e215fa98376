//go:build qubes

// Package qubes runs the formula and qubicle-dom0 against Qubes' own qubesd, tools and Salt modules.
// docs/testing.md says what $QUBICLE_DOM0 has to provide.
package qubes

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"qubicle/internal/untrusted"
	"qubicle/test/harness"
)

// dom0 is a root shell in a new dom0.
type dom0 struct {
	t      *testing.T
	input  io.Writer
	output *bufio.Reader
}

func newDom0(t *testing.T) *dom0 {
	cmd := exec.Command(os.Getenv("QUBICLE_DOM0"))
	input, err := cmd.StdinPipe()
	harness.Must(t, err)
	output, err := cmd.StdoutPipe()
	harness.Must(t, err)
	if err := cmd.Start(); err != nil {
		t.Fatalf("set QUBICLE_DOM0 as docs/testing.md says: %v", err)
	}
	t.Cleanup(func() {
		input.Close()
		_ = cmd.Wait()
	})
	return &dom0{t, input, bufio.NewReader(output)}
}

// run requires a script's exit status and parts of its output, and returns that.
func (d *dom0) run(script string, status int, said ...string) string {
	d.t.Helper()
	fmt.Fprintf(d.input, "%s </dev/null 2>&1; printf '\\0%%d\\0' $?\n", untrusted.Shell("bash", "-ec", strings.Join(strings.Fields(script), " ")))
	out, _ := d.output.ReadString(0)
	got, _ := d.output.ReadString(0)
	out = strings.TrimSuffix(out, "\x00")
	if got != strconv.Itoa(status)+"\x00" {
		d.t.Fatalf("status %q, want %d: %s\n%s", got, status, script, out)
	}
	harness.Contains(d.t, out, said...)
	return out
}

func (d *dom0) apply(state, pillar string, status int, said ...string) string {
	d.t.Helper()
	return d.run("echo '"+pillar+"' >/srv/pillar/qubicle.sls; salt-call --retcode-passthrough --state-output=changes state.apply "+state, status, said...)
}

// preloaded waits for the template's preloaded disposable, and returns its name.
func (d *dom0) preloaded() string {
	d.t.Helper()
	return strings.TrimSpace(d.run(`timeout 60 sh -c 'until qvm-check --quiet --paused "$(qvm-features agent-dvm preload-dispvm)"; do sleep 0.5; done' 2>/dev/null;
		qvm-features agent-dvm preload-dispvm`, 0))
}

func (d *dom0) create() string {
	d.t.Helper()
	return d.run("qubesd-query -e dom0 admin.vm.CreateDisposable agent-dvm | tail -c +3", 0)
}

func TestTheFormulaFromApplyToRemoval(t *testing.T) {
	t.Parallel()
	d := newDom0(t)
	const list = "qvm-ls --raw-data --fields name | sort | xargs"
	before := d.run(list, 0)
	d.apply("qubicle", "qubicle: {vault: keys-dm}", 2, "ends in -dm")
	harness.Equal(t, d.run(list, 0), before)

	d.apply("qubicle", "", 0, "Failed:     0")
	waiting := d.preloaded()
	if again := d.apply("qubicle", "", 0); strings.Contains(again, "changed=") {
		t.Errorf("a second apply changed something:\n%s", again)
	}
	harness.Equal(t, d.preloaded(), waiting)

	d.apply("qubicle", "qubicle: {profiles: {default: {clients: personal, max_life: 600, gui: true, workspace: private}, web: {clients: work, preload: 0}}}", 0)
	d.run("qubicle-dom0 explain work @dispvm:agent-dvm qubicle.Run+default", 1, "deny")
	d.run("qubicle-dom0 explain work @dispvm:agent-dvm-web qubicle.Run+web", 0, "allow")
	harness.Equal(t, d.run("q="+d.preloaded()+"; qvm-features $q vm-config.qubicle-max-life; qvm-features $q vm-config.qubicle-workspace; qvm-prefs $q guivm", 0), "600\nprivate\ndom0\n")
	d.apply("qubicle", "qubicle: {profiles: {default: {}, web: {preload: 0}}}", 0)
	harness.Equal(t, d.run("qvm-prefs "+d.preloaded()+" guivm", 0), "")

	d.apply("qubicle.remove", "qubicle: {profiles: {default: {}, web: {}}}", 0)
	harness.Equal(t, d.run(list, 0), "agent-trusted-template agent-vault "+before)
	d.run("qvm-tags work | grep qubicle", 1)

	d.run("qvm-features --unset debian-13-xfce supported-rpc.qubes.WaitForRunningSystem", 0)
	d.apply("qubicle", "", 2, "too old for preloaded disposables")
}

func TestDisposablesAndCheck(t *testing.T) {
	t.Parallel()
	d := newDom0(t)
	d.apply("qubicle", "", 0)
	inherits := func(qube string) {
		t.Helper()
		harness.Equal(t, d.run(`q=`+qube+`; qvm-tags $q | grep qubicle | sort | xargs; qvm-features $q vm-config.qubicle-max-life;
			for p in netvm default_dispvm guivm audiovm; do qvm-prefs $q $p; done; qvm-volume info $q:root rw; qvm-volume info $q:volatile ephemeral`, 0),
			"qubicle-agent qubicle-agent-default qubicle-managed\n28800\nFalse\nTrue\n")
		d.run("qubicle-dom0 explain "+qube+" @default qubicle.Gateway+default", 0, "goes to agent-gateway")
		d.run("qubicle-dom0 explain "+qube+" dom0 qubes.NotifyUpdates", 1, "deny")
	}
	used := d.preloaded()
	inherits(used)

	// Only the time in use counts.
	d.run("qvm-features agent-dvm qubicle-max-life 1; sleep 2", 0)
	harness.Equal(t, d.run("qubicle-dom0 reap", 0), "")
	harness.Equal(t, d.create(), used)
	d.run("qubicle-dom0 reap; sleep 2; qubicle-dom0 reap", 0, "killed "+used)
	d.run("qvm-features --unset agent-dvm preload-dispvm-max", 0)
	fresh := d.create()
	inherits(fresh)
	d.run("qvm-start "+fresh+"; qubicle-dom0 check; sleep 2; qubicle-dom0 reap", 0, "killed "+fresh, "agent-gateway -> dom0: qubes.NotifyUpdates")

	const early = "/etc/qubes/policy.d/30-user.policy"
	d.run(`qvm-prefs agent-dvm netvm sys-net; qvm-prefs agent-dvm guivm dom0; qvm-prefs agent-dvm template debian-13-xfce;
		qvm-volume config agent-dvm:volatile ephemeral False; qvm-prefs agent-vault netvm sys-net; qvm-tags agent-dvm add qubicle-vault;
		qubes-prefs default_guivm personal; echo 'qubes.Filecopy * @anyvm work allow' >`+early+`; qubicle-dom0 check`, 1,
		"agent-dvm has the netvm sys-net", "agent-dvm has the guivm dom0", "root volume of agent-dvm lacks rw=False",
		"volatile volume of agent-dvm lacks ephemeral=True", "agent-vault has the netvm sys-net", "yet has the tag qubicle-vault",
		"nobody will see a prompt", "can call qubes.Filecopy in work")
	d.run("rm "+early+"; qvm-tags agent-dvm del qubicle-vault; qubes-prefs default_guivm dom0", 0)
	d.apply("qubicle", "", 0) // which mends the rest, and ends with check
}

func TestChecksReachNeitherGatewayNorVault(t *testing.T) {
	t.Parallel()
	d := newDom0(t)
	d.apply("qubicle", "qubicle: {profiles: {default: {preload: 0}}}", 0)
	d.run("qubicle-dom0 explain work @dispvm:agent-check-dvm qubicle.Run+default", 0, "allow")
	qube := d.run("qubesd-query -e dom0 admin.vm.CreateDisposable agent-check-dvm | tail -c +3", 0)
	harness.Equal(t, d.run("q="+qube+"; qvm-tags $q | grep qubicle | sort | xargs; qvm-prefs $q netvm; qvm-prefs $q default_dispvm", 0),
		"qubicle-agent qubicle-checks qubicle-managed\n")

	const early = "/etc/qubes/policy.d/30-user.policy"
	for service, target := range map[string]string{"qubicle.Gateway": "agent-gateway", "qubicle.Sign": "agent-vault"} {
		call := qube + " @default " + service + "+default"
		// Qubes' own reading of the policy must agree with ours.
		theirs := "qrexec-policy-exec --just-evaluate " + call
		d.run("qubicle-dom0 explain "+call, 1, "deny")
		d.run(theirs, 1, "denied")
		d.run("echo '"+service+" +default @tag:qubicle-checks @default allow target="+target+"' >"+early, 0)
		d.run(theirs, 0)
		d.run("qubicle-dom0 check", 1, "agent-check-dvm can call "+service+"+default in "+target, qube+" can call "+service)
		d.run("rm "+early+"; qubicle-dom0 check", 0)
	}

	d.run("qvm-tags agent-check-dvm add qubicle-agent-default; qubicle-dom0 check", 1, "agent-check-dvm is for checks, yet has the tag qubicle-agent-default")
	d.apply("qubicle", "qubicle: {profiles: {default: {preload: 0}}}", 0)
	d.run("qubicle-dom0 explain agent-check-dvm @default qubicle.Gateway+default", 1, "deny")
}
