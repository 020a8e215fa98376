package test

import (
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

const quickCheckpoints = "[profile.default]\ncheckpoint = \"200ms\"\n"

// startWorking starts a run that has written a file and will never end.
func (w *world) startWorking(prelude string) *process {
	p := w.start(`exec qubicle run $L -- sh -c "$1 echo work >f; echo ready; while :; do sleep 1; done"`, prelude)
	p.prints("ready")
	return p
}

func (w *world) awaitCheckpoint() {
	eventually(w.t, func() bool { return strings.Contains(w.sh("qubicle list"), "checkpoint  1 file") }, "a checkpoint")
}

func TestASignalReturnsTheWork(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP} {
			p := w.startWorking("")
			must(t, p.cmd.Process.Signal(signal))
			p.exits(128+int(signal), "1 file changed")
		}
		equal(t, w.sh("qubicle apply; cat f"), "work\n")
	})
}

func TestADeadGuestLeavesItsCheckpoint(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.configure(quickCheckpoints)
		p := w.startWorking("")
		w.awaitCheckpoint()
		w.start("qubicle apply").exits(1, "still running")
		all := descendants(p.cmd.Process.Pid)
		must(t, syscall.Kill(p.below("serve qubicle.Run"), syscall.SIGKILL))
		p.exits(125, "the guest died", "last checkpoint")
		allGone(t, all)
		equal(t, w.sh(`qubicle show | grep ^state; qubicle apply; cat f`), "state   lost, checkpoint\nwork\n")
		w.sh("qubicle run $L -- true") // a disposable's folder would have gone with it
		equal(t, len(leftovers(w.dir)), 0)
	})
}

func TestAGuestEndsWithItsCaller(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.configure(quickCheckpoints)
		p := w.startWorking("trap '' HUP TERM; setsid sleep 600 &")
		w.awaitCheckpoint()
		all := descendants(p.cmd.Process.Pid)
		must(t, p.cmd.Process.Kill())
		allGone(t, all)
		equal(t, len(leftovers(w.dir)), 0)
		equal(t, w.sh(`qubicle show | grep ^state; qubicle apply; cat f; ls $RUNS/* | wc -l`), "state   lost, checkpoint\nwork\n3\n")
	})
}

func TestAFrozenGuestDoesNotOutlastTheTimeOut(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.configure(quickCheckpoints + "timeout = \"15s\"\n")
	p := w.startWorking("")
	w.awaitCheckpoint()
	all := descendants(p.cmd.Process.Pid)
	must(t, syscall.Kill(p.below("serve qubicle.Run"), syscall.SIGSTOP))
	p.exits(124, "stopped answering", "last checkpoint")
	allGone(t, all)
	equal(t, len(leftovers(w.dir)), 0)
}

func TestTwentyRunsAtOnce(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.sh("echo a >f; git init -q; git add f; git commit -qm one; qubicle run $L -- true")
		var runs []*process
		for i := range 20 {
			runs = append(runs, w.start(`qubicle run $L --apply -- sh -c "echo $1 >out-$1"`, strconv.Itoa(i)))
		}
		for i, p := range runs {
			p.exits(0, "1 file changed")
			equal(t, w.sh(fmt.Sprintf("cat out-%d", i)), fmt.Sprintln(i))
		}
		equal(t, w.sh("ls -A | wc -l"), "22\n")
		equal(t, len(leftovers(w.dir)), 0)
	})
}
