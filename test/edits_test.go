package test

import (
	"fmt"
	"strings"
	"testing"
)

// These tests stop or kill an apply at a chosen system call, and edit the project meanwhile.

const renameCalls = "renameat,renameat2"

// withPendingRun makes a run that changes a, m and z, deletes old and adds zz.
func (w *world) withPendingRun() {
	w.sh(`for f in a m old z; do seq 9 >$f; done; qubicle run -- sh -c 'sed -i 1s/1/agent/ a m z; rm old; echo agent >zz'`)
}

// interrupt runs a qubicle command, and runs script while the command is about to
// rename or remove the file target. Strace then lets it go on, or kills it.
func (w *world) interrupt(command, target, script string, kill bool) *process {
	w.t.Helper()
	p := w.start(`exec strace -f -b execve -o ../trace -P "$2" -P "$PWD/$2" -e trace=$3 -e inject=$3:delay_enter=600s:when=1 qubicle $1`,
		command, target, renameCalls+",unlinkat")
	eventually(w.t, func() bool { return strings.Contains(w.sh("cat ../trace || true"), `"`+target+`"`) }, "the rename of %s: %s", target, p)
	w.sh(script + "; rm ../trace")
	qubicle := p.below("qubicle " + command)
	if kill {
		w.sh(fmt.Sprintf("kill -KILL %d", qubicle))
	}
	must(w.t, p.cmd.Process.Kill()) // the command goes on when its tracer is gone
	allGone(w.t, map[int]string{qubicle: "qubicle"})
	<-p.done
	return p
}

func (w *world) hasOnly(names string) {
	w.t.Helper()
	equal(w.t, w.sh("ls -A | xargs"), names+"\n")
}

func TestAnEditDuringApplySurvives(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ target, edit, check, want, files string }{
		"append":      {"z", "echo mine >>z", "sed -n '1p;$p' z", "1\nmine\n", "a m old z"},
		"rename":      {"z", "echo mine >new; mv new z", "cat z", "mine\n", "a m old z"},
		"chmod":       {"z", "chmod 600 z", "stat -c %a z", "600\n", "a m old z"},
		"folder":      {"z", "rm z; mkdir z; echo mine >z/f", "cat z/f", "mine\n", "a m old z"},
		"delete":      {"z", "rm z", "head -n 1 m", "1\n", "a m old"},
		"to-deleted":  {"old", "echo mine >>old", "tail -n 1 old", "mine\n", "a m old z"},
		"to-new":      {"zz", "echo mine >zz", "cat zz", "mine\n", "a m old z zz"},
		"to-replaced": {"z", "echo mine >>z; echo too >>a", "tail -qn 1 a z", "too\nmine\n", "a m old z"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.withPendingRun()
			p := w.interrupt("apply", c.target, c.edit, false)
			equal(t, w.sh(c.check), c.want)
			contains(t, p.stderr.String(), "nothing was changed: "+c.target+" was changed just now")
			equal(t, w.sh("grep -r agent . || qubicle list | grep -c finished"), "1\n")
			w.hasOnly(c.files)
		})
	}
}

func TestAnEditDuringUndoSurvives(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withPendingRun()
	w.sh("qubicle apply")
	p := w.interrupt("undo", "z", "echo mine >>z", false)
	contains(t, p.stderr.String(), "z was changed just now")
	equal(t, w.sh("head -qn 1 a z; qubicle undo; sed -n '1p;$p' z"), "agent\nagent\n1\nmine\n")
	w.hasOnly("a m old z")
}

func TestApplyDoesNotReplaceAFileThatIsOpenForWriting(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withPendingRun()
	w.start("exec 7>>m; qubicle apply 7>&- || { s=$?; echo mine >&7; exit $s; }").exits(1, "has m open for writing")
	equal(t, w.sh("qubicle apply; sed -n '1p;$p' m"), "agent\nmine\n")
}

func TestExecRollsBackAKilledApply(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withPendingRun()
	w.interrupt("apply", "z", "true", true)
	p := w.start("qubicle exec -- sh -c 'ls -A | xargs; head -n 1 a'")
	p.exits(0, "was rolled back")
	equal(t, p.stdout.String(), "a m old z\n1\n")
}

func TestARollbackKeepsLaterEdits(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withPendingRun()
	w.interrupt("apply", "z", "echo mine >>a; sed -i 1s/agent/mixed/ m; sed -i 1s/1/own/ z", true)
	w.start("qubicle list").exits(1, "rolled back only in part", "they still hold the run's change:\n    m\n  hint")
	equal(t, w.sh("qubicle list >/dev/null; sed -n '1p;$p' a; head -qn 1 m z"), "1\nmine\nmixed\nown\n")
	w.hasOnly("a m old z")
}

// The kill comes when a temporary name holds the only copy of an edit.
func TestARollbackReturnsADisplacedEdit(t *testing.T) {
	t.Parallel()
	for edit, want := range map[string]string{"": "a m old z", "; echo again >>a": "a a.qubicle-kept-1 m old z"} {
		w := newWorld(t)
		w.withPendingRun()
		w.sh("ln a ../a-before")
		w.interrupt("apply", "z", "echo mine >>../a-before"+edit, true)
		if edit == "" {
			w.start("qubicle list").exits(0, "was rolled back")
		} else {
			w.start("qubicle list").exits(1, "one version of each is now in:\n    a.qubicle-kept-1")
		}
		w.hasOnly(want)
		equal(t, w.sh("grep -hx 'mine\\|agent' *"), "mine\n")
	}
}

// NFS and some FUSE file systems answer EINVAL to every flag of renameat2.
func TestApplyWithoutRenameFlags(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withPendingRun()
	const traced = `strace -f -b execve -o /dev/null -e trace=renameat2,renameat,linkat,unlinkat -e inject=renameat2:error=EINVAL `
	before := w.fingerprint("project", false)
	equal(t, w.sh(traced+"qubicle apply; head -qn 1 *"), strings.Repeat("agent\n", 4))
	w.hasOnly("a m z zz")
	w.sh(traced + "qubicle undo")
	equal(t, w.fingerprint("project", false), before)
	for _, call := range []string{"linkat", "unlinkat"} {
		for nth := 1; nth <= 4; nth++ {
			said := w.sh(traced+"-e inject=$1:signal=KILL:when=$2 qubicle apply || true; "+traced+"qubicle list", call, fmt.Sprint(nth))
			if strings.Contains(said, "applied") {
				w.sh("qubicle undo")
			}
			equal(t, w.fingerprint("project", false), before)
		}
	}
}

func TestAHalfAppliedProjectIsNeverPassedOver(t *testing.T) {
	t.Parallel()
	const drop = "qubicle drop $(ls $RUNS)"
	for name, c := range map[string]struct{ after, said, dropSaid string }{
		"damaged record": {"truncate -s 9 $RUNS/*/run.json", "may hold your originals", "dropped 1 run"},
		"damaged store":  {"rm -rf $RUNS/*/result-*", "could not be rolled back", "may hold your originals"},
		"moved project":  {"mv ../project ../moved; ln -s moved ../project", "was interrupted while this project was at", "dropped 1 run"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.withPendingRun()
			w.interrupt("apply", "z", "true", true)
			w.start(c.after+"; qubicle exec -- true").exits(125, c.said)
			w.start(drop+"; qubicle exec -- true").exits(0, c.dropSaid)
		})
	}
	w := newWorld(t)
	w.withPendingRun()
	w.interrupt("apply", "z", "sed -i 1s/agent/mixed/ m", true)
	w.start(drop).exits(1, "rolled back only in part")
}
