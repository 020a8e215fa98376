package live

import (
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestDetachReturnsOnceTheCommandHasStarted(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Configure("[profile.default]\nsetup = [\"sh\", \"-c\", \"sleep 1; touch /tmp/set-up\"]\n")
		id := w.Sh("qubicle run $L -d -- sleep 600")
		harness.Equal(t, id, w.Sh("ls $RUNS"))
		w.Sh("qubicle shell -- test -e /tmp/set-up")
		harness.Contains(t, w.Sh("qubicle list"), "AGE", "LAST OUTPUT", "running")
	})
}

func TestDetachFailsWithTheReason(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Start("qubicle run $L -d -- no-such-program").Exits(127, "command not found in the guest")
		w.Start("qubicle run $L -d --profile absent -- true").Exits(125, "absent")
		w.Configure("[profile.default]\nsetup = [\"sh\", \"-c\", \"echo the reason; exit 4\"]\n")
		p := w.Start("qubicle run $L -d -- true")
		p.Exits(125, "the reason", "setup failed")
		harness.Equal(t, p.Stdout.String(), "")
	})
}

func TestNames(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Start("qubicle run --name r -- true").Exits(125, "is already named r", "qubicle stop r")
	for _, name := range []string{"a b", "../x", "-x", "a@1", "a:b", "0123abcd", strings.Repeat("n", 33)} {
		w.Start(`qubicle run --name="$1" -- true`, name).Exits(125, "cannot name a run")
	}
	harness.Equal(t, w.Sh("ls $RUNS | wc -l"), "1\n")
	w.Sh("qubicle shell r -- touch first; qubicle stop r; qubicle run --continue r --name r -- touch second")
	harness.Contains(t, w.Sh("qubicle show r --json"), `"name": "r"`, `"second"`)
	// When the newer run goes, the name means the older one again.
	w.Sh("qubicle drop r; qubicle apply r; test -e first -a ! -e second; qubicle undo r; qubicle drop r")
	w.Start("qubicle show r").Exits(1, `there is no run "r"`)
}

func TestClosingTheTerminalEndsOnlyAForegroundRun(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		m := w.NewTmux(100, 30)
		m.Enter(`qubicle run $L -d --name detached -- sleep 600; qubicle run $L --name foreground -- sh -c 'touch f; echo re""ady; sleep 600'`)
		m.Shows("ready")
		m.Close()
		w.Start("qubicle wait foreground").Exits(129, "1 file changed")
		harness.Equal(t, w.Sh("qubicle shell detached -- echo alive"), "alive\n")
	})
}

func TestADetachedRunKeepsNothingOfItsCallerOpen(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("flock ../lock qubicle run -d -- sleep 600 2>&1 | cat; flock -n ../lock true")
}

func TestADetachedRunGetsPipedInput(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	harness.Equal(t, w.Sh("seq 100000 | qubicle run -d -- wc -l >/dev/null; qubicle wait; qubicle output"), "100000\n")
}

func TestWaitAndStop(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(`qubicle run $L -d --name r -- sh -c 'trap "echo tidy >f; exit 7" TERM; echo ready; while :; do sleep 0.1; done'`)
		w.Until("qubicle output | grep -q ready")
		waiting, following := w.Start("qubicle wait r"), w.Start("qubicle output -f r")
		following.Prints("ready")
		harness.Equal(t, waiting.Ended(), false)
		w.Start("qubicle stop r").Exits(0, "1 file changed")
		waiting.Exits(7)
		following.Exits(0)
		w.Start("qubicle stop r").Exits(0, "had already ended")
		for _, command := range []string{"attach r", "shell r"} {
			w.Start("qubicle "+command).Exits(125, "run r is not running", "qubicle resume r")
		}
		for _, command := range []string{"sync r", "forward r 80", "cp r:f x"} {
			w.Start("qubicle "+command).Exits(1, "run r is not running", "qubicle resume r")
		}
		harness.Equal(t, w.Sh("qubicle apply r; cat f; find $RUNS -type s"), "tidy\n")
	})
}

func TestStopEndsACommandThatIgnoresIt(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`qubicle run -d -- sh -c 'trap "" TERM; touch f; echo ready; sleep 600'`)
	w.Until("qubicle output | grep -q ready")
	w.Start("qubicle stop & qubicle stop & qubicle stop; wait; qubicle wait").Exits(137, "1 file changed")
}

func TestADetachedRunAppliesItsWorkIfAskedTo(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	harness.Equal(t, w.Sh("qubicle run -d --apply -- sh -c 'sleep 1; echo a >f' >/dev/null; qubicle wait; cat f"), "a\n")
}

func TestTheDesktopSaysThatADetachedRunHasEnded(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	n := w.WithNotifier()
	w.Sh("qubicle run --name attended -- true")
	startIdle(w)
	w.Sh("qubicle shell -- touch new; qubicle stop")
	shown := n.Next()
	harness.Equal(t, shown.Summary+": "+shown.Body, "Qubicle: run r has ended: exit 143; 1 file changed, +0 -0")
	harness.Equal(t, len(n.Shown), 0)
}

func TestTheDesktopAsksForADetachedRun(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	n := w.WithNotifier()
	startIdle(w)
	p := w.Start("qubicle shell -- curl -s http://example.com")
	harness.Contains(t, n.Answer("deny").Body, "example.com:80")
	p.Prints("the gateway denied")
}

func TestTwentyDetachedRuns(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`for i in {1..20}; do qubicle run -d --name r$i -- sleep 600 & done; wait`)
	harness.Equal(t, len(w.Holders()), 20)
	w.Sh(`for i in {1..20}; do (qubicle shell r$i -- touch f$i; qubicle stop r$i; qubicle apply r$i) & done; wait`)
	harness.Equal(t, w.Sh("ls | wc -l"), "20\n")
	harness.Eventually(t, func() bool { return len(w.Holders()) == 0 }, "the end of every holder")
}

func TestRepeatedHangupsLoseNoWork(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	p := w.Start(`exec qubicle run -- sh -c 'trap "echo hung up" HUP; echo ready; until test -e go; do sleep 0.01; done; exit 7'`)
	p.Prints("ready")
	harness.Must(t, p.Cmd.Process.Signal(syscall.SIGHUP))
	p.Prints("hung up")
	harness.Must(t, p.Cmd.Process.Signal(syscall.SIGHUP))
	w.Sh("qubicle shell -- touch go || true") // the run may end first
	p.Exits(7, "1 file changed")
}
