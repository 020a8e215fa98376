package compat

import (
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestLiveCommandsWithAnOldGuest(t *testing.T) {
	t.Parallel()
	w := pair{harness.NewWorld(t), "agent-dvm"}
	w.Configure("[profile.default]\ncheckpoint = \"200ms\"\nkeep = [\"~/notes\"]\n")
	w.UseReleaseIn(w.oldQube)
	for flag, need := range map[string]string{"-d": "a detached run", "--publish 3000": "--publish"} {
		w.Start("qubicle run --layer qubes $1 -- echo ran", flag).Exits(125, "too old for "+need, "update qubicle in")
	}
	harness.Equal(t, w.Sh("ls $RUNS"), "")

	p := w.startRun("echo work >f; sleep 600")
	w.resume()
	w.AwaitCheckpoint()
	const tooOld = "too old for working with a live run"
	w.Start("qubicle shell -- true").Exits(125, tooOld)
	w.Start("qubicle sync").Exits(1, tooOld)
	w.Start("qubicle diff | grep -q +work").Exits(0, "there is no fresh snapshot", tooOld)
	harness.Equal(t, w.Sh("qubicle stop; qubicle output"), "waiting\n")
	p.Exits(143, "too old for saving the agent's conversation")
	harness.Equal(t, w.Sh("qubicle resume -- cat f"), "work\n")
}

func TestTheReleasedProgramLeavesFormat2Alone(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	old := harness.Released("qubicle")
	harness.Contains(t, w.Sh(`qubicle run --name plain -- touch f; $1 diff; $1 drop $(ls $RUNS)`, old), "new file")

	id := strings.TrimSpace(w.Sh("qubicle run -d -- sleep 600"))
	w.Sh("qubicle shell -- touch a; qubicle diff; qubicle shell -- touch b; qubicle diff")
	harness.Must(t, syscall.Kill(w.Holder(), syscall.SIGKILL))
	w.Start("$1 list; $1 show $2", old, id).Exits(1, "format 2")
	harness.Equal(t, w.Sh("qubicle apply $1@1; ls; qubicle apply; ls", id), "a\na\nb\n")
}

// An old guest would ignore these keys, and so run without a limit or a service that the user counts on.
func TestAnOldGuestIsRefusedForContainerKeys(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.UseReleaseIn("agent-dvm")
	for setting, need := range map[string]string{`cpus = 1`: "cpus", `disk = "1GiB"`: "disk", `sidecar.db.image = "postgres"`: "a sidecar"} {
		w.Configure("[profile.default]\n" + setting + "\n")
		p := w.Start("qubicle run --layer qubes -- echo ran")
		p.Exits(125, "too old for "+need, "update qubicle in")
		harness.Equal(t, p.Stdout.String(), "")
	}
}
