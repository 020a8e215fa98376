// Package live tests the commands that work with a run while it is going on.
package live

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// startIdle commits the files f and g, and detaches a run named r that does nothing.
func startIdle(w *harness.World) {
	w.T.Helper()
	w.Sh("seq 20 >f; echo g >g; git init -q; git add .; git commit -qm one; qubicle run $L -d --name r -- sleep 600")
}

func TestEveryCommand(t *testing.T) {
	harness.EachLayer(t, func(_ *testing.T, w *harness.World) {
		w.Configure("[profile.default]\nkeep = [\"~/notes\"]\n")
		w.TourLiveCommands(strings.TrimSpace(w.Sh("echo $L")))
	})
}
