// Package containers tests root in a container, dev containers, sidecars, and other engines and runtimes.
package containers

import (
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// newWorld has Podman and a repository. Its disposables use the same Podman.
func newWorld(t *testing.T) *harness.World {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithOverlayStorage()
	w.WithPodman()
	w.Write("qubes/agent-dvm/env", "HOME="+w.Path("home")+"\nXDG_RUNTIME_DIR="+w.Path("run")+"\n")
	w.Sh("git init -q; git commit -q --allow-empty -m first")
	return w
}

func nothingIsLeft(w *harness.World) {
	w.T.Helper()
	harness.Eventually(w.T, func() bool { return w.Sh("podman ps -aq") == "" && len(harness.Leftovers(w.Dir)) == 0 }, "the removal of containers and folders")
}
