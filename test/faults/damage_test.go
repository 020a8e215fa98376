package faults

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestADamagedRunIsNeverIgnored(t *testing.T) {
	t.Parallel()
	for _, damage := range []string{"truncate -s 100 run.json", "rm run.json", `sed -i s/project/subject/ run.json`} {
		w := harness.NewWorld(t)
		w.Sh("qubicle run -- touch first; ls $RUNS >../first; qubicle run -- touch second; ls $RUNS | grep -vf ../first >../second")
		w.Sh("cd $RUNS/$(cat ../second); " + damage)
		for _, command := range []string{"apply", "diff", "undo"} {
			w.Start("qubicle "+command).Exits(1, "cannot tell which run is the latest", "run.json is damaged")
		}
		w.HasOnly("")
		// A run that is older than the latest one is in nobody's way.
		w.Sh(`touch -d '1 hour ago' $RUNS/$(cat ../second); qubicle apply; qubicle drop $(cat ../second)`)
		w.HasOnly("first")
	}
}

func TestAMissingOrCorruptPackIsCalledDamage(t *testing.T) {
	t.Parallel()
	for _, damage := range []string{
		"rm -f result-*/objects/pack/*.pack", "rm -f sent/objects/pack/*", "rm -rf result-*",
		"for p in result-*/objects/pack/*.pack; do chmod u+w $p; head -c 50 /dev/zero | dd of=$p bs=1 seek=9000 conv=notrunc; done",
	} {
		w := harness.NewWorld(t)
		w.Sh("seq 9000 >f; qubicle run -- sed -i 1d f; cd $RUNS/*; " + damage)
		for _, command := range []string{"diff", "show", "apply"} {
			w.Start("qubicle "+command).Exits(1, "is damaged", "qubicle drop")
		}
		harness.Equal(t, w.Sh("head -n 1 f; ls -A"), "1\nf\n")
	}
}

func TestAGitThatIsKilledIsNamedAsSuch(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`qubicle run -- touch f; mkdir ../bin; printf '#!/bin/sh\nkill -KILL $$\n' >../bin/git; chmod +x ../bin/git`)
	w.Start("PATH=$PWD/../bin:$PATH qubicle diff").Exits(1, "git diff-tree was ended by signal 9", "ran out of memory")
}

func TestWorkIsKeptWhenTheGuestCannotStoreItAll(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/bash\nulimit -f 1024\nexec qubicle-guest serve qubicle.Run\n") // a qube does not inherit the limit
		w.Start(`chmod +x $QREXEC_TEST_DIR/*/rpc/*; echo a >f; ulimit -f 1024; qubicle run $L -- sh -c 'echo b >>f; for n in 1 2 3 4 5; do (head -c 1 /dev/zero; head -c 499999 /dev/urandom) >big$n; done'`).
			Exits(125, "could not store 3 of the 6 changed files", "raise ulimit -f", "3 files changed", "not brought back: big5, big4, big3")
		harness.Equal(t, w.Sh("qubicle apply; cat f; ls | xargs"), "a\nb\nbig1 big2 f\n")
	})
}

func TestWorkIsKeptWhenItFillsTheGuestsDisk(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Start(`echo a >f; bwrap --dev-bind / / --size 4000000 --tmpfs $TMPDIR --chdir $PWD \
		qubicle run -- sh -c 'echo b >>f; cat /dev/urandom >big'`).Exits(1, "No space left", "2 files changed")
}

func TestAPathThatIsTooLongIsNamed(t *testing.T) {
	harness.EachLayer(t, func(_ *testing.T, w *harness.World) {
		const deep = `python3 -c 'import os
for _ in range(30):
    os.mkdir("d" * 200); os.chdir("d" * 200)
open("f", "w")'`
		named := strings.Repeat("d", 59) + "… (a path longer than the 4,095 bytes"
		w.Start("qubicle run $L -- "+deep).Exits(0, "not brought back: "+named)
		w.Start(deep+"; qubicle run $L -- true").Exits(0, "not sent", named)
	})
}

func TestReadingALiveRun(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Configure(quickCheckpoints + "max_size = \"1KiB\"\n") // which leaves no room for older checkpoints
		w.Start(`exec qubicle run $L -- sh -c 'while :; do date +%N 1<>f; sleep 0.02; done'`)
		w.AwaitCheckpoint()
		// This git waits until the checkpoint that its caller chose has been replaced twice.
		w.Write("slow/git", `#!/bin/sh
store() { grep -o 'result-[0-9]*' $RUNS/*/run.json; }
case $* in *diff-tree*) for n in 1 2; do s=$(store); while test $s = $(store); do sleep 0.05; done; done; esac
exec /usr/bin/git "$@"`)
		w.Sh(`sed -i "s|\$RUNS|$RUNS|" ../slow/git; chmod +x ../slow/git`)
		harness.Contains(t, w.Sh("PATH=$PWD/../slow:$PATH; qubicle diff; qubicle show"), "+++ b/f", "running, checkpoint")
		harness.Eventually(t, func() bool { return w.Sh("ls $RUNS/* | grep -c result-") == "1\n" }, "the old checkpoints to go")
	})
}

func TestALargeBinaryFileIsNeverHeldInMemory(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	const peak = `/usr/bin/time -qf %M -a -o ../peaks `
	w.Sh(`git init -q; printf 'a\0' >small; truncate -s 200M moved; git add .; git commit -qm a; cp -a . ../copy`)
	w.Sh(`qubicle run -- sh -c 'mv moved large; head -c 99999 /dev/urandom >>large; printf "b\0" >small; echo "Binary files x" >text
		git add .; git commit -qm b'`)
	harness.Contains(t, w.Sh(peak+"qubicle diff --commits | grep ^literal"), "literal 209815199\n")
	w.Sh(peak + "qubicle diff >../patch; " + peak + "qubicle show; " + peak + "qubicle apply; cd ../copy; git apply ../patch")
	harness.Equal(t, w.Fingerprint("copy", false), w.Fingerprint("project", false))
	harness.Equal(t, w.Sh(`cd ../copy; git apply -R ../patch; git status --short; awk '$1 > 150000' ../peaks`), "")
}

func TestAContinuedRunKeepsItsRestrictions(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nenv = [\"WIDE\"]\n[profile.narrow]\npids = 200\n[profile.local]\nlayer = \"sandbox\"\n")
	w.Env = append(w.Env, "WIDE=wide")
	const next = `qubicle run --continue $(qubicle list | awk 'NR == 2 { print $1 }') `
	w.Sh("qubicle run --profile narrow --timeout 1h -- touch a")
	p := w.Start(next + "-- sh -c 'echo $WIDE'")
	p.Exits(0, "with profile narrow, layer sandbox, timeout 1h, pids 200")
	harness.Equal(t, p.Stdout.String(), "\n")
	w.Start(next+"--timeout 1s -- sleep 600").Exits(124, "timed out after 1s")
	w.Start(next+"-- sleep 600").Exits(124, "timed out after 1s")
	w.Start(next+"--timeout 2h --profile default --layer qubes -- true").Exits(0, "with profile default, layer qubes, timeout 2h")
	w.Start(next+"-- true").Exits(0, "layer qubes")
	harness.Contains(t, w.Sh("qubicle show"), "layer   qubes")
	w.Start(next+"--profile local -- true").Exits(0, "with profile local, layer sandbox")
	w.HasOnly("")
	w.Configure("")
	w.Start(next+"-- true").Exits(125, "used the profile local", "there is no profile")
}
