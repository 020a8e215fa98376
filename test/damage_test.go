package test

import (
	"strings"
	"testing"
)

func TestADamagedRunIsNeverPassedOver(t *testing.T) {
	t.Parallel()
	for _, damage := range []string{"truncate -s 100 run.json", "rm run.json", `sed -i s/project/subject/ run.json`} {
		w := newWorld(t)
		w.sh("qubicle run -- touch first; ls $RUNS >../first; qubicle run -- touch second; ls $RUNS | grep -vf ../first >../second")
		w.sh("cd $RUNS/$(cat ../second); " + damage)
		for _, command := range []string{"apply", "diff", "undo"} {
			w.start("qubicle "+command).exits(1, "cannot tell which run is the latest", "run.json is damaged")
		}
		w.hasOnly("")
		// A run that is older than the latest one is in nobody's way.
		w.sh(`touch -d '1 hour ago' $RUNS/$(cat ../second); qubicle apply; qubicle drop $(cat ../second)`)
		w.hasOnly("first")
	}
}

func TestAMissingOrCorruptPackIsCalledDamage(t *testing.T) {
	t.Parallel()
	for _, damage := range []string{
		"rm -f result-*/objects/pack/*.pack", "rm -f sent/objects/pack/*", "rm -rf result-*",
		"for p in result-*/objects/pack/*.pack; do chmod u+w $p; head -c 50 /dev/zero | dd of=$p bs=1 seek=9000 conv=notrunc; done",
	} {
		w := newWorld(t)
		w.sh("seq 9000 >f; qubicle run -- sed -i 1d f; cd $RUNS/*; " + damage)
		for _, command := range []string{"diff", "show", "apply"} {
			w.start("qubicle "+command).exits(1, "is damaged", "qubicle drop")
		}
		equal(t, w.sh("head -n 1 f; ls -A"), "1\nf\n")
	}
}

func TestAGitThatIsKilledIsNamedAsSuch(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(`qubicle run -- touch f; mkdir ../bin; printf '#!/bin/sh\nkill -KILL $$\n' >../bin/git; chmod +x ../bin/git`)
	w.start("PATH=$PWD/../bin:$PATH qubicle diff").exits(1, "git diff-tree was ended by signal 9", "ran out of memory")
}

func TestWorkIsKeptWhenTheGuestCannotStoreItAll(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.start(`echo a >f; ulimit -f 1024; qubicle run $L -- sh -c 'echo b >>f; for n in 1 2 3 4 5; do head -c 500000 /dev/urandom >big$n; done'`).
			exits(125, "could not store 3 of the 6 changed files", "raise ulimit -f", "3 files changed", "not brought back: big5, big4, big3")
		equal(t, w.sh("qubicle apply; cat f; ls | xargs"), "a\nb\nbig1 big2 f\n")
	})
}

func TestWorkIsKeptWhenItFillsTheGuestsDisk(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.start(`echo a >f; bwrap --dev-bind / / --size 4000000 --tmpfs $TMPDIR --chdir $PWD \
		qubicle run -- sh -c 'echo b >>f; cat /dev/urandom >big'`).exits(1, "No space left", "2 files changed")
}

func TestAPathThatIsTooLongIsNamed(t *testing.T) {
	eachLayer(t, func(_ *testing.T, w *world) {
		const deep = `python3 -c 'import os
for _ in range(30):
    os.mkdir("d" * 200); os.chdir("d" * 200)
open("f", "w")'`
		named := strings.Repeat("d", 59) + "… (a path longer than the 4,095 bytes"
		w.start("qubicle run $L -- "+deep).exits(0, "not brought back: "+named)
		w.start(deep+"; qubicle run $L -- true").exits(0, "not sent", named)
	})
}

func TestReadingALiveRun(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		w.configure(quickCheckpoints)
		w.start(`exec qubicle run $L -- sh -c 'while :; do date +%N >>f; sleep 0.02; done'`)
		w.awaitCheckpoint()
		// This git waits until the checkpoint that its caller chose has been replaced twice.
		w.write("slow/git", `#!/bin/sh
store() { grep -o 'result-[0-9]*' $RUNS/*/run.json; }
case $* in *diff-tree*) for n in 1 2; do s=$(store); while test $s = $(store); do sleep 0.05; done; done; esac
exec /usr/bin/git "$@"`)
		w.sh(`sed -i "s|\$RUNS|$RUNS|" ../slow/git; chmod +x ../slow/git`)
		contains(t, w.sh("PATH=$PWD/../slow:$PATH; qubicle diff; qubicle show"), "+++ b/f", "running, checkpoint")
		eventually(t, func() bool { return w.sh("ls $RUNS/* | grep -c result-") == "1\n" }, "the old checkpoints to go")
	})
}

func TestALargeBinaryFileIsNeverHeldInMemory(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	const peak = `/usr/bin/time -qf %M -a -o ../peaks `
	w.sh(`git init -q; printf 'a\0' >small; truncate -s 200M moved; git add .; git commit -qm a; cp -a . ../copy`)
	w.sh(`qubicle run -- sh -c 'mv moved large; head -c 99999 /dev/urandom >>large; printf "b\0" >small; echo "Binary files x" >text
		git add .; git commit -qm b'`)
	contains(t, w.sh(peak+"qubicle diff --commits | grep ^literal"), "literal 209815199\n")
	w.sh(peak + "qubicle diff >../patch; " + peak + "qubicle show; " + peak + "qubicle apply; cd ../copy; git apply ../patch")
	equal(t, w.fingerprint("copy", false), w.fingerprint("project", false))
	equal(t, w.sh(`cd ../copy; git apply -R ../patch; git status --short; awk '$1 > 150000' ../peaks`), "")
}

func TestAContinuedRunKeepsItsRestrictions(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.configure("[profile.default]\nenv = [\"WIDE\"]\n[profile.narrow]\npids = 200\n[profile.local]\nlayer = \"sandbox\"\n")
	w.env = append(w.env, "WIDE=wide")
	const next = `qubicle run --continue $(qubicle list | awk 'NR == 2 { print $1 }') `
	w.sh("qubicle run --profile narrow --timeout 1h -- touch a")
	p := w.start(next + "-- sh -c 'echo $WIDE'")
	p.exits(0, "with profile narrow, layer sandbox, timeout 1h, pids 200")
	equal(t, p.stdout.String(), "\n")
	w.start(next+"--timeout 1s -- sleep 600").exits(124, "timed out after 1s")
	w.start(next+"-- sleep 600").exits(124, "timed out after 1s")
	w.start(next+"--timeout 2h --profile default --layer qubes -- true").exits(0, "with profile default, layer qubes, timeout 2h")
	w.start(next+"-- true").exits(0, "layer qubes")
	contains(t, w.sh("qubicle show"), "layer   qubes")
	w.start(next+"--profile local -- true").exits(0, "with profile local, layer sandbox")
	w.hasOnly("")
	w.configure("")
	w.start(next+"-- true").exits(125, "used the profile local", "there is no profile")
}
