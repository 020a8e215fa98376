package live

import (
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestListBeforeTheFirstCheckpoint(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\ncheckpoint = \"1h\"\n")
	startIdle(w)
	w.Sh("qubicle shell -- touch new")
	harness.Contains(t, w.Sh("qubicle list"), "no checkpoint yet")
	harness.Contains(t, w.Sh("qubicle list --json"), `"has_result": false`)

	harness.Must(t, syscall.Kill(harness.OldestBelow(t, w.Holder(), "serve qubicle.Run"), syscall.SIGKILL))
	w.Until("qubicle list | grep -q 'lost .*nothing came back'")
	harness.Contains(t, w.Sh("qubicle show r"), "work    nothing came back")

	w.Sh("qubicle run -d --name idle -- sleep 600")
	harness.Contains(t, w.Sh("qubicle show idle"), "work    no changes")
	harness.Contains(t, w.Sh("qubicle list --json idle"), `"has_result": true`)
}
