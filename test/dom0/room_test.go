package dom0

import (
	"testing"

	"qubicle/test/harness"
)

// withSmallDisk gives disposables a file system of 100 MiB for their home, and the private workspace.
func withSmallDisk(t *testing.T) *harness.World {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("qubesdb/qubesdb-read", "#!/bin/sh\ntest \"$1\" = /vm-config/qubicle-workspace && echo private\n")
	w.Write("qubes/agent-dvm/rpc/qubicle.Run", `#!/bin/sh
exec unshare -Urm sh -c 'mount -t tmpfs -o size=100m small "$HOME" && exec unshare -U --map-user=1000 --map-group=1000 qubicle-guest serve qubicle.Run'`)
	w.Write("qubes/agent-dvm/env", "PATH="+w.Path("qubesdb")+":"+w.Sh("chmod +x ../qubesdb/* $QREXEC_TEST_DIR/agent-dvm/rpc/*; echo $PATH"))
	return w
}

func TestAFullDiskEndsTheRunAndSavesItsWork(t *testing.T) {
	w := withSmallDisk(t)
	for _, then := range []string{"true", "sleep 600"} {
		p := w.Start(`qubicle run --layer qubes -- sh -c "echo big >.gitignore; head -c 2M /dev/urandom >work; trap 'exit 1' TERM; cat /dev/zero >big; $1 & wait; exit 1"`, then)
		p.Exits(1, "the disposable's disk is full", "a run has 90 MiB here", "private_gib", "2 files changed")
	}
}

func TestAProjectThatDoesNotFitIsRefused(t *testing.T) {
	w := withSmallDisk(t)
	w.Start(`head -c 95M /dev/zero >big; qubicle run --layer qubes -- echo started`).Exits(125, "the project does not fit", "private_gib")
}
