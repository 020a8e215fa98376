package session

import (
	"syscall"
	"testing"

	"qubicle/test/harness"
)

func TestASessionKeepsItsStateUntilItIsStopped(t *testing.T) {
	w := newWorld(t)
	w.Sh(`s 'echo tmp >/tmp/t; echo home >~/h; echo place >new; (while echo noise; do sleep 0.01; touch /tmp/alive; done) & busybox httpd -p 8080'`)
	harness.Equal(t, w.Sh(`cd sub; s 'cat /tmp/t ~/h g; pwd'; cat ../new; test ! -e ~/h`), "tmp\nhome\nb\n"+w.Path("project/sub")+"\nplace\n")
	w.Sh(`sleep 0.2; s 'rm /tmp/alive; until test -e /tmp/alive; do sleep 0.01; done'`)
	harness.Equal(t, w.Sh(`curl -sf "$(qubicle forward dev 8080)f"; qubicle shell dev -- cat /tmp/t`), "a\ntmp\n")
	harness.Contains(t, w.Sh("qubicle list"), "dev", "session", "in place")
	w.Start("qubicle diff dev").Exits(1, "dev is a session")
	w.Start("qubicle diff").Exits(1, "has no runs")

	// Another project has its own session of that name.
	w.Start(`mkdir ../other; cd ../other; s 'cat /tmp/t'`).Exits(1, "No such file")
	w.Sh("cd ../other; qubicle stop dev")
	w.Configure("[profile.wide]\n")
	w.Start("qubicle exec --session dev --profile wide -- true").Exits(125, "the session dev has --profile default", "qubicle stop dev")
	w.Start("qubicle exec --session dev --workspace ro -- true").Exits(125, "has --workspace rw")
	w.Start("qubicle exec --session a/b -- true").Exits(125, "cannot name")

	all := harness.Descendants(w.Holder())
	w.Start("qubicle stop dev; qubicle list").Exits(0, "stopped the session dev", "no runs yet")
	harness.AllGone(t, all)
	harness.Equal(t, len(harness.Leftovers(w.Dir)), 0)
	w.Start(`s 'cat /tmp/t'`).Exits(1, "No such file")
}

func TestEachCommandHasItsOwnStreamsSignalsAndStatus(t *testing.T) {
	w := newWorld(t)
	// These all start the session at once, and each waits for the others.
	harness.Equal(t, w.Sh(`for i in 1 2 3 4 5 6; do s 'touch /tmp/n$0; until test $(ls /tmp/n? | wc -l) = 6; do sleep 0.01; done; echo $0' $i & done | sort | xargs`), "1 2 3 4 5 6\n")
	w.Start(`echo in | s 'cat >&2; exit 7'`).Exits(7, "in\n")
	w.Start(`qubicle exec --session dev -- absent`).Exits(127, "command not found")
	harness.Equal(t, w.Sh(`seq 3 >lines; { s 'sleep 600 <&0 &'; cat; } <lines; seq 3 | { s 'exec 3<&0; sleep 600 <&3 &'; cat; }; s yes | head -n 1`), "1\n2\n3\n1\n2\n3\ny\n")

	first, second := w.Start(`exec s 'trap "exit 42" TERM; echo ready; sleep 600 & wait'`), w.Start(`exec s 'trap "" HUP; echo ready; exec sleep 654'`)
	first.Prints("ready")
	second.Prints("ready")
	harness.Must(t, first.Cmd.Process.Signal(syscall.SIGTERM))
	first.Exits(42)
	harness.Equal(t, second.Ended(), false)
	harness.Must(t, second.Cmd.Process.Kill())
	w.Until(`s '! grep -qsa "sleep.65[4]" /proc/[0-9]*/cmdline'`)

	terminal := w.OnTerminal(`exec s 'stty size; read -r line; echo "got $line"'`)
	terminal.Prints("30 100")
	terminal.Press("keys\r")
	terminal.Prints("got keys")
	terminal.Exits(0)

	running := w.Start(`exec s 'echo ready; sleep 600'`)
	running.Prints("ready")
	w.Sh("qubicle stop dev")
	running.Exits(143)
}

func TestASessionEndsWhenIdleAndCommandsTimeOut(t *testing.T) {
	w := newWorld(t)
	w.Configure("[profile.default]\ntimeout = \"3s\"\nexec.idle = \"1s\"\ngateway.unlisted = \"deny\"\n")
	w.Start(`s 'sleep 1.5; curl -s http://example.com; sleep 600'`).Exits(124, "timed out after 3s", "denied example.com:80")
	w.Until(`qubicle log | grep -q 'it was idle for 1s' && test -z "$(qubicle list)"`)
}

func TestASessionEndsIfItsRepositoryIsReplaced(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`s 'echo ready; sleep 600'`)
	p.Prints("ready")
	w.Sh("mv .git ../old; git init -q")
	p.Exits(125, "its .git was moved or replaced")
}

func TestAKilledSessionLosesNothing(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`echo mine >>f; s 'touch .git/index.lock; echo agent >new; echo ready; sleep 600'`) // nothing arrives while git is at work
	p.Prints("ready")
	all := harness.Descendants(w.Holder())
	harness.Must(t, syscall.Kill(w.Holder(), syscall.SIGKILL))
	p.Exits(125, "or the session did")
	harness.AllGone(t, all)
	w.Start(`s 'test ! -e new; git commit -qam two'; qubicle list | grep -c 'in place' | grep -x 1`).Exits(0, "an earlier command was killed")
	harness.Equal(t, w.Sh("qubicle apply; cat f new; git status --short"), "a\nmine\nagent\n?? new\n")
}
