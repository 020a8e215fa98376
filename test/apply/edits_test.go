package apply

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// These tests stop or kill an apply at a chosen system call, and edit the project meanwhile.

const renameCalls = "renameat,renameat2"

// withPendingRun makes a run that changes a, m and z, deletes old and adds zz.
func withPendingRun(w *harness.World) {
	w.Sh(`for f in a m old z; do seq 9 >$f; done; qubicle run -- sh -c 'sed -i 1s/1/agent/ a m z; rm old; echo agent >zz'`)
}

// interrupt runs a qubicle command, and runs script while the command is about to
// rename or remove the file target. Strace then lets it go on, or kills it.
func interrupt(w *harness.World, command, target, script string, kill bool) *harness.Process {
	w.T.Helper()
	p := w.Start(`exec strace -f -b execve -o ../trace -P "$2" -P "$PWD/$2" -e trace=$3 -e inject=$3:delay_enter=600s:when=1 qubicle $1`,
		command, target, renameCalls+",unlinkat")
	harness.Eventually(w.T, func() bool { return strings.Contains(w.Sh("cat ../trace || true"), `"`+target+`"`) }, "the rename of %s: %s", target, p)
	w.Sh(script + "; rm ../trace")
	qubicle := p.Descendant("qubicle " + command)
	if kill {
		w.Sh(fmt.Sprintf("kill -KILL %d", qubicle))
	}
	harness.Must(w.T, p.Cmd.Process.Kill()) // the command goes on when its tracer is gone
	harness.AllGone(w.T, map[int]string{qubicle: "qubicle"})
	<-p.Done
	return p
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
			w := harness.NewWorld(t)
			withPendingRun(w)
			p := interrupt(w, "apply", c.target, c.edit, false)
			harness.Equal(t, w.Sh(c.check), c.want)
			harness.Contains(t, p.Stderr.String(), "nothing was changed: "+c.target+" was changed just now")
			harness.Equal(t, w.Sh("grep -r agent . || qubicle list | grep -c finished"), "1\n")
			w.HasOnly(c.files)
		})
	}
}

func TestAnEditDuringUndoSurvives(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withPendingRun(w)
	w.Sh("qubicle apply")
	p := interrupt(w, "undo", "z", "echo mine >>z", false)
	harness.Contains(t, p.Stderr.String(), "z was changed just now")
	harness.Equal(t, w.Sh("head -qn 1 a z; qubicle undo; sed -n '1p;$p' z"), "agent\nagent\n1\nmine\n")
	w.HasOnly("a m old z")
}

func TestApplyDoesNotReplaceAFileThatIsOpenForWriting(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withPendingRun(w)
	w.Start("exec 7>>m; qubicle apply 7>&- || { s=$?; echo mine >&7; exit $s; }").Exits(1, "has m open for writing")
	harness.Equal(t, w.Sh("qubicle apply; sed -n '1p;$p' m"), "agent\nmine\n")
}

func TestExecRollsBackAKilledApply(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withPendingRun(w)
	interrupt(w, "apply", "z", "true", true)
	p := w.Start("qubicle exec -- sh -c 'ls -A | xargs; head -n 1 a'")
	p.Exits(0, "was rolled back")
	harness.Equal(t, p.Stdout.String(), "a m old z\n1\n")
}

func TestARollbackKeepsLaterEdits(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withPendingRun(w)
	interrupt(w, "apply", "z", "echo mine >>a; sed -i 1s/agent/mixed/ m; sed -i 1s/1/own/ z", true)
	w.Start("qubicle list").Exits(1, "rolled back only in part", "they still hold the run's change:\n    m\n  hint")
	harness.Equal(t, w.Sh("qubicle list >/dev/null; sed -n '1p;$p' a; head -qn 1 m z"), "1\nmine\nmixed\nown\n")
	w.HasOnly("a m old z")
}

// The kill comes when a temporary name holds the only copy of an edit.
func TestARollbackReturnsADisplacedEdit(t *testing.T) {
	t.Parallel()
	for edit, want := range map[string]string{"": "a m old z", "; echo again >>a": "a a.qubicle-kept-1 m old z"} {
		w := harness.NewWorld(t)
		withPendingRun(w)
		w.Sh("ln a ../a-before")
		interrupt(w, "apply", "z", "echo mine >>../a-before"+edit, true)
		if edit == "" {
			w.Start("qubicle list").Exits(0, "was rolled back")
		} else {
			w.Start("qubicle list").Exits(1, "one version of each is now in:\n    a.qubicle-kept-1")
		}
		w.HasOnly(want)
		harness.Equal(t, w.Sh("grep -hx 'mine\\|agent' *"), "mine\n")
	}
}

// NFS and some FUSE file systems answer EINVAL to every flag of renameat2.
func TestApplyWithoutRenameFlags(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withPendingRun(w)
	const traced = `strace -f -b execve -o /dev/null -e trace=renameat2,renameat,linkat,unlinkat -e inject=renameat2:error=EINVAL `
	before := w.Fingerprint("project", false)
	harness.Equal(t, w.Sh(traced+"qubicle apply; head -qn 1 *"), strings.Repeat("agent\n", 4))
	w.HasOnly("a m z zz")
	w.Sh(traced + "qubicle undo")
	harness.Equal(t, w.Fingerprint("project", false), before)
	for _, call := range []string{"linkat", "unlinkat"} {
		for nth := 1; nth <= 4; nth++ {
			said := w.Sh(traced+"-e inject=$1:signal=KILL:when=$2 qubicle apply || true; "+traced+"qubicle list", call, fmt.Sprint(nth))
			if strings.Contains(said, "applied") {
				w.Sh("qubicle undo")
			}
			harness.Equal(t, w.Fingerprint("project", false), before)
		}
	}
}

func TestAHalfAppliedProjectIsNeverIgnored(t *testing.T) {
	t.Parallel()
	const drop = "qubicle drop $(ls $RUNS)"
	for name, c := range map[string]struct{ after, said, dropSaid string }{
		"damaged record": {"truncate -s 9 $RUNS/*/run.json", "may hold your originals", "dropped 1 run"},
		"damaged store":  {"rm -rf $RUNS/*/result-* $RUNS/*/applied", "could not be rolled back", "may hold your originals"},
		"moved project":  {"mv ../project ../moved; ln -s moved ../project", "was interrupted while this project was at", "dropped 1 run"},
	} {
		t.Run(name, func(t *testing.T) {
			w := harness.NewWorld(t)
			withPendingRun(w)
			interrupt(w, "apply", "z", "true", true)
			w.Start(c.after+"; qubicle exec -- true").Exits(125, c.said)
			w.Start(drop+"; qubicle exec -- true").Exits(0, c.dropSaid)
		})
	}
	w := harness.NewWorld(t)
	withPendingRun(w)
	interrupt(w, "apply", "z", "sed -i 1s/agent/mixed/ m", true)
	w.Start(drop).Exits(1, "rolled back only in part")
}

func TestAnInterruptedApplyIsWhollyBeforeOrAfter(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`mkdir old; for f in a b c old/d; do echo 1 >$f; done; chmod 600 old/d
		qubicle run -- sh -c 'echo 2 | tee a b; rm -r c old; mkdir -p new/er c; echo 2 | tee new/er/e c/f'`)
	state := func() string { return w.Fingerprint("project", false) + w.Sh("find . -printf '%p %m\n' | sort") }
	before := state()
	w.Sh("qubicle apply")
	after := state()
	w.Sh("qubicle undo")

	rolledBack := 0
	for _, call := range []string{"renameat", "renameat2", "unlinkat", "mkdirat", "fchmod"} {
		for nth := 1; nth <= 6; nth++ {
			said := w.Sh(`strace -f -b execve -o /dev/null -e trace=$1 -e inject=$1:signal=KILL:when=$2 qubicle apply || test $? = 137; qubicle list 2>&1`, call, fmt.Sprint(nth))
			rolledBack += strings.Count(said, "rolled back")
			if strings.Contains(said, "applied") {
				harness.Equal(t, state(), after)
				w.Sh("qubicle undo")
			}
			harness.Equal(t, state(), before)
		}
	}
	if rolledBack == 0 {
		t.Error("no apply was interrupted half-way")
	}
}

func TestARenamedFileCountsOnce(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("git init -q; seq 20 >old")
	w.Start("qubicle run --apply -- mv old new").Exits(0, "1 file changed, +0 -0", "1 file changed; qubicle undo")
}

func TestRunApplyReviewsWhatTheLocksLastHolderHasLeft(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("git init -q; mkdir lib; echo true >lib/env; git add .; git commit -qm one; qubicle run --apply -- touch f")
	// The holder dates the lock as an apply does.
	holder := w.Start(`lock=$(find ~ "$XDG_RUNTIME_DIR" -name 'project-*'); exec 9<"$lock"; flock 9; echo locked
		until test -e ../go; do sleep 0.02; done; echo '. ./lib/env' >.envrc; touch "$lock"`)
	holder.Prints("locked")
	run := w.Start(`qubicle run --apply -- sh -c 'echo agent >>lib/env' 2>&1`)
	run.Prints("1 file changed")
	w.Sh("sleep 0.2; touch ../go")
	run.Prints("held   lib/env")
	run.Exits(126)
}
