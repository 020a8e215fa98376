package faults

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

const quickCheckpoints = "[profile.default]\ncheckpoint = \"200ms\"\n"

// startWorking starts a run that has written a file and will never end.
func startWorking(w *harness.World, prelude string) *harness.Process {
	p := w.Start(`exec qubicle run $L -- sh -c "$1 echo work >f; echo ready; while :; do sleep 1; done"`, prelude)
	p.Prints("ready")
	return p
}

func TestASignalReturnsTheWork(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			p := startWorking(w, "")
			harness.Must(t, p.Cmd.Process.Signal(signal))
			p.Exits(128+int(signal), "1 file changed")
		}
		harness.Equal(t, w.Sh("qubicle apply; cat f"), "work\n")
	})
}

func TestADeadGuestLeavesItsCheckpoint(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Configure(quickCheckpoints)
		p := startWorking(w, "")
		w.AwaitCheckpoint()
		w.Start("qubicle drop $(ls $RUNS)").Exits(1, "still running")
		all := harness.Descendants(p.Cmd.Process.Pid)
		harness.Must(t, syscall.Kill(p.Descendant("serve qubicle.Run"), syscall.SIGKILL))
		p.Exits(125, "the guest died", "last checkpoint")
		harness.AllGone(t, all)
		harness.Equal(t, w.Sh(`qubicle show | grep ^state; qubicle apply; cat f`), "state   lost, checkpoint\nwork\n")
		w.Sh("qubicle run $L -- true") // a disposable's folder would have gone with it
		harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
	})
}

func TestAGuestEndsWithItsCaller(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Configure(quickCheckpoints)
		p := startWorking(w, "trap '' HUP TERM; setsid sleep 600 &")
		w.AwaitCheckpoint()
		all := harness.Descendants(p.Cmd.Process.Pid)
		harness.Must(t, p.Cmd.Process.Kill())
		harness.AllGone(t, all)
		harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
		harness.Equal(t, w.Sh(`qubicle show | grep ^state; qubicle apply; cat f; ls $RUNS/* | wc -l`), "state   exit 137\nwork\n6\n")
	})
}

func TestAFrozenGuestDoesNotOutlastTheTimeOut(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure(quickCheckpoints + "timeout = \"15s\"\n")
	p := startWorking(w, "")
	w.AwaitCheckpoint()
	all := harness.Descendants(p.Cmd.Process.Pid)
	harness.Must(t, syscall.Kill(p.Descendant("serve qubicle.Run"), syscall.SIGSTOP))
	p.Exits(124, "stopped answering", "last checkpoint")
	harness.AllGone(t, all)
	harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
}

func TestTwentyRunsAtOnce(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh("echo a >f; git init -q; git add f; git commit -qm one; qubicle run $L -- true")
		var runs []*harness.Process
		for i := range 20 {
			runs = append(runs, w.Start(`qubicle run $L --apply -- sh -c "echo $1 >out-$1"`, strconv.Itoa(i)))
		}
		for i, p := range runs {
			p.Exits(0, "1 file changed")
			harness.Equal(t, w.Sh(fmt.Sprintf("cat out-%d", i)), fmt.Sprintln(i))
		}
		harness.Equal(t, w.Sh("ls -A | wc -l"), "22\n")
		harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
	})
}
