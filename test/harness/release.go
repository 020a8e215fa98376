package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// ReleasedCommit is the first release. Every later one must work with its programs and its files.
const ReleasedCommit = "be62c1a5d7436c277fd377866df5c8717dd08277"

// MainWithRelease is like Main, and also builds the programs of ReleasedCommit.
func MainWithRelease(m *testing.M) { run(m, buildRelease) }

// Released returns the path of qubicle, qubicle-vault or qubicle-dom0 as released.
// The package must use MainWithRelease.
func Released(program string) string { return filepath.Join(Stage, "released", program) }

// Current returns the path of a program that was built from the checkout.
func Current(program string) string { return filepath.Join(Stage, "bin", program) }

func buildRelease(root string) error {
	if err := shell(root, `git cat-file -e "$1^{tree}"`, ReleasedCommit); err != nil {
		return fmt.Errorf("the checkout's history lacks the released commit %s: %w\n"+
			"hint: use a full clone; git fetch --unshallow completes a shallow one", ReleasedCommit, err)
	}
	err := shell(root, `mkdir "$2"; git archive -o "$2/source.tar" "$1"; cd "$2"; tar -xf source.tar
		CGO_ENABLED=0 go build -buildvcs=false -trimpath -o "$3/" ./vm-side/qubicle ./split-ssh/qubicle-vault ./dom0/qubicle-dom0`,
		ReleasedCommit, filepath.Join(Stage, "released-src"), Released(""))
	if err != nil {
		return fmt.Errorf("cannot build the released commit %s: %w", ReleasedCommit, err)
	}
	return nil
}

// UseReleaseIn installs the released programs in the named qubes, and the current ones in the
// others. The qubes are work (the user's own), agent-dvm, agent-gateway, agent-vault and dom0.
// Call it once, after WithKeys and ConfigureGateway, which replace the environment of a qube.
func (w *World) UseReleaseIn(qubes ...string) {
	w.T.Helper()
	current := strings.TrimSpace(w.Sh("echo $PATH"))
	for _, qube := range []string{"agent-dvm", "agent-gateway", "agent-vault", "dom0", "work"} {
		entry := "PATH=" + current
		if slices.Contains(qubes, qube) {
			entry = "PATH=" + Released("") + ":" + current
		}
		if qube == "work" {
			w.Env = append(w.Env, entry)
		} else {
			w.Sh(`mkdir -p $QREXEC_TEST_DIR/$1; echo "$2" >>$QREXEC_TEST_DIR/$1/env`, qube, entry)
		}
	}
}

// CheckServedBy waits for the process that serves a qrexec service, and checks that it
// runs the file program. The call must stay open until it returns.
func (w *World) CheckServedBy(service, program string) {
	w.T.Helper()
	CheckExecutable(w.T, w.Service(filepath.Base(program)+" serve "+service), program)
}

// CheckExecutable asks the kernel whether the process pid runs the file program.
func CheckExecutable(t testing.TB, pid int, program string) {
	t.Helper()
	running, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid))
	Must(t, err)
	want, err := filepath.EvalSymlinks(program)
	Must(t, err)
	Equal(t, running, want)
}
