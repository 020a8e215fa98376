package history

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"qubicle/test/harness"
)

// onSmallDisk runs a script whose runs are stored on a disk that fill fills, and that free frees.
func onSmallDisk(w *harness.World, script string) string {
	w.T.Helper()
	return w.Sh(`mkdir -p $RUNS; exec bwrap --dev-bind / / --size 8000000 --tmpfs $RUNS --chdir $PWD bash -ec "$1"`, prelude+`
		fill() { ! cat /dev/zero >$RUNS/../runs/fill 2>/dev/null; }; free() { rm $RUNS/fill; }
		`+script)
}

func TestAResultThatCannotBeStoredStaysInTheGuest(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		notifier := w.WithNotifier()
		harness.Equal(t, onSmallDisk(w, `idle; qubicle diff r; fill; agent 'echo WORK >work'
			fails 1 'no fresh snapshot' qubicle diff r; qubicle list | grep -o 'NOT SAVED'; fails 1 'nothing was changed' qubicle apply r
			fails 1 'the guest keeps the work' qubicle stop r; fails 125 'the guest keeps the work' qubicle wait r; fails 1 'cannot be stored' qubicle stop r
			free; qubicle stop r; qubicle diff r | tail -1

			fails 125 'the guest keeps the work' qubicle run $L --name big -- sh -c '(head -c 1 /dev/zero; head -c 20000000 /dev/urandom) >big; echo SMALL >small'
			fails 125 'with qubicle cp' qubicle shell big -- true; qubicle cp big:small ../small; cat ../small; qubicle drop big; ls $RUNS | wc -l`),
			"NOT SAVED\n+WORK\nSMALL\n1\n")
		harness.Contains(t, notifier.Next().Summary, "run r is not being saved")
	})
}

func TestASyncThatFillsTheGuestsDiskCostsNoWork(t *testing.T) {
	t.Parallel()
	harness.Equal(t, harness.NewWorld(t).Sh(`exec bwrap --dev-bind / / --size 2000000 --tmpfs $TMPDIR --chdir $PWD bash -ec "$1"`, prelude+`idle
		agent 'echo WORK >>a'; sed -i 1s/^/MINE/ a; head -c 3000000 /dev/urandom >big; fails 1 'no space left' qubicle sync r
		agent 'echo LATER >>b'; qubicle stop r; qubicle apply r; tail -qn 1 a b`), "WORK\nLATER\n")
}

func TestStopFailsIfFilesDoNotComeBack(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nmax_size = \"1MiB\"\n")
	w.Sh(prelude + `idle; agent 'echo small >big'; qubicle diff r; agent 'head -c 2000000 /dev/zero >big'
		fails 1 '(?s)a checkpoint may have them.*not all of its files came back' qubicle stop r`)
}

func TestCheckpointsShareTheirData(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		size, _ := strconv.Atoi(strings.TrimSpace(w.Sh(prelude + `idle; agent '(head -c 1 /dev/zero; head -c 5000000 /dev/urandom) >big'
		for i in 1 2 3 4 5 6; do agent "echo $i >count"; qubicle apply r; done; qubicle stop r
		qubicle undo r; qubicle diff r@2 >/dev/null; du -sm $RUNS | cut -f1`)))
		if size == 0 || size > 7 {
			t.Errorf("5 MB of work take %d MB", size)
		}
	})
}

func TestABusyFileFailsNoSnapshot(t *testing.T) {
	t.Parallel()
	harness.NewWorld(t).Sh(prelude + `qubicle run -d --name r -- sh -c 'while :; do head -c 2000000 /dev/zero >busy; done'
		for i in $(seq 15); do qubicle show r >/dev/null; done`)
}

func TestAQuestionHoldsNoLock(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(prelude + `qubicle run $L --name old -- sh -c 'echo x | tee -a a b'; idle`)
		asking := w.OnTerminal("exec qubicle apply -p old")
		asking.Prints("Apply this change to a")
		w.Sh("qubicle sync r; qubicle apply old -- b")
		asking.Press("y\rq\r")
		asking.Exits(1)
		asking.Prints("meanwhile")
		harness.Equal(t, w.Sh("git status --short"), " M b\n")
	})
}

func TestAStoppedHolderOrGuestIsReported(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(prelude + `printf '[profile.default]\nconnect_timeout = "5s"\ncheckpoint = "1s"\n' >$CONFIG; idle`)
	for said, victim := range map[string]int{"the process that holds run r did not answer": w.Holder(), "the guest did not answer": harness.OldestBelow(t, w.Holder(), "serve qubicle.Run")} {
		harness.Must(t, syscall.Kill(victim, syscall.SIGSTOP))
		for _, p := range []*harness.Process{w.Start("sleep 2; qubicle diff r"), w.Start("qubicle sync r")} {
			p.Exits(1, said)
		}
		harness.Must(t, syscall.Kill(victim, syscall.SIGCONT))
		w.Until("qubicle diff r")
	}
}

func TestAGuestCannotForgeAFullDisk(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("project/forge", `commit() { git update-ref refs/heads/side $(git commit-tree -m side $(printf '100644 blob %s\t%s\n' $(git hash-object -w --stdin) "$1" | git mktree)); }
		case $1 in
		path) commit "no space left on device: No space left on device$(printf %0300d 0)" </dev/null ;;
		fsck) printf '[submodule "../x: No space left on device"]\npath = x\n' | commit .gitmodules ;;
		esac`)
	w.Sh(prelude + `for kind in path fsck; do fails 0 'commits were refused' qubicle run -- sh forge $kind; done`)
}
