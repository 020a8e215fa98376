package compat

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"testing"

	"qubicle/test/harness"
)

// lastRelease is the commit of 0.2.0.
const lastRelease = "4d89442b05cac3f99c5b7649bcad9c2880ed64a2"

func released(path string) string { return filepath.Join(harness.Stage, "released", path) }

// buildLastRelease runs before the tests, whose user has neither git's history nor Go's modules.
func buildLastRelease(root string) error {
	cmd := exec.Command("bash", "-ec", `set -o pipefail; mkdir "$2"; git archive "$1" | tar -x -C "$2"
		CGO_ENABLED=0 go -C "$2" build -buildvcs=false -trimpath -o bin/ ./vm-side/qubicle ./split-ssh/qubicle-vault ./dom0/qubicle-dom0`,
		"bash", lastRelease, released(""))
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cannot build the last release, which needs a clone with its history: %w\n%s", err, out)
	}
	return nil
}

// system is a Qubes OS whose qubes each have the programs of one release.
type system struct {
	*harness.World
	url string
}

var everyQube = []string{"dom0", "agent-dvm", "agent-gateway", "agent-vault", "work"}

// newSystem has the last release in the qubes named, and this one in the others.
func newSystem(t *testing.T, old ...string) system {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "fetched") }))
	t.Cleanup(server.Close)
	s := system{harness.NewWorld(t), server.URL}
	s.WithKeys()
	s.ConfigureGateway(fmt.Sprintf("allow = [%q]\n", server.Listener.Addr()) + s.VaultRule("key", "use = ['commit']\naction = 'allow'"))
	// The stand-in hands a caller's PATH on, so each qube needs its own.
	s.Sh(`for qube; do
			mkdir -p $QREXEC_TEST_DIR/$qube/{bin,rpc}; echo "PATH=$QREXEC_TEST_DIR/$qube/bin:$PATH" >>$QREXEC_TEST_DIR/$qube/env
		done`, everyQube...)
	for _, qube := range old {
		s.Sh(`cd $QREXEC_TEST_DIR; ln -s "$2"/bin/* $1/bin
			for service in "$2"/qrexec-services/qubes-rpc/*; do [ -e $1/rpc/${service##*/} ] || ln -s $service $1/rpc; done
			if [ $1 = dom0 ]; then mkdir -p policy.d; cp "$2"/policy/*.policy policy.d; fi`, qube, released(""))
	}
	return s
}

// inWork starts a script with the work qube's programs.
func (s system) inWork(script string, args ...string) *harness.Process {
	return s.Start("PATH=$QREXEC_TEST_DIR/work/bin:$PATH; "+script, args...)
}

func (s system) run(name string) *harness.Process {
	return s.inWork(`qubicle run --layer qubes --name $1 -- sh -ec 'curl -sSf --noproxy "" $2 >$1; git add $1; git commit -qS -m $1' sh "$@"`, name, s.url)
}

// upgrade installs this release in the qubes. A service file that wraps the shipped one stays.
func (s system) upgrade(qubes ...string) {
	s.Sh(`cd $QREXEC_TEST_DIR; for qube; do
			rm $qube/bin/*; find $qube/rpc -type l -delete
			if [ $qube = dom0 ]; then rm policy.d/*; fi
		done`, qubes...)
}

func TestAnUpgradeInTheChangelogsOrder(t *testing.T) {
	s := newSystem(t, everyQube...)
	s.run("before").Exits(0, "1 commit")
	s.upgrade("dom0")
	s.run("between").Exits(0, "1 commit")
	s.upgrade("agent-dvm", "agent-gateway", "agent-vault", "work")
	s.run("after").Exits(0, "1 commit")
	s.inWork("qubicle check before -- grep fetched before").Exits(0, "has passed")
	for _, name := range []string{"before", "between", "after"} {
		harness.Equal(t, s.Sh(`qubicle apply $1 --branch $1 >&2; git verify-commit $1; git show $1:$1`, name), "fetched\n")
	}
}

func TestAnUpgradeThatLeavesOutAQubeNamesItsTemplate(t *testing.T) {
	t.Parallel()
	const fixTrusted = "fix: in dom0: sudo qubesctl --skip-dom0 --targets=agent-trusted-template state.apply qubicle"
	for qube, c := range map[string]struct {
		status       int
		said, doctor string
	}{
		"work":      {125, "update qubicle in the template of work", "update qubicle in the template of work"},
		"agent-dvm": {125, "update qubicle in the template of agent-dvm (by default agent-template)", `--targets="$(qvm-prefs agent-dvm template)"`},
		// These runs start without a network or without keys, so the status is curl's or git's.
		"agent-gateway": {7, "update qubicle-gateway in the gateway's template (by default agent-trusted-template)", fixTrusted},
		"agent-vault":   {128, "update qubicle-vault in the vault's template (by default agent-trusted-template)", fixTrusted},
	} {
		t.Run(qube, func(t *testing.T) {
			s := newSystem(t, qube)
			s.run("early").Exits(c.status, c.said)
			doctor := s.inWork(`printf '[profile.default]\nlayer = "qubes"\n' >>$CONFIG; qubicle doctor || true`)
			doctor.Exits(0)
			harness.Contains(t, doctor.Stdout.String(), c.doctor)
			s.upgrade(qube)
			s.run("mended").Exits(0, "1 commit")
		})
	}
}

func TestAnUpgradeThatLeavesOutDom0LacksOnlyChecks(t *testing.T) {
	s := newSystem(t, "dom0")
	s.run("early").Exits(0, "1 commit")
	s.inWork("qubicle check early -- true").Exits(125, "policy in dom0", "needs the disposable template agent-check-dvm")
}
