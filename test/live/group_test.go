package live

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestAGroupOfRuns(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Configure("[profile.default]\nsetup = [\"sh\", \"-c\", \"echo $RANDOM$$ $QUBICLE_INDEX >~/made; cat /proc/sys/kernel/random/uuid >>~/made\"]\nsetup_inputs = [\"f\"]\n")
		w.Sh("echo a >f; git init -q; git add f; git commit -qm one")
		const attempt = `cat >task; cp ~/made made; seq $QUBICLE_INDEX >>f; test $QUBICLE_INDEX != 2 || touch .envrc; test $QUBICLE_INDEX != 3 || exit 7`
		p := w.Start(`echo the task | qubicle run $L -d --count 6 --name try -- sh -c "$1"`, attempt)
		p.Exits(0, "started 6 of 6 runs as the group try")
		ids := strings.Fields(p.Stdout.String())
		harness.Equal(t, len(ids), 6)
		w.Start("qubicle wait try").Exits(7, "HELD", "try-6")
		w.Sh("qubicle wait try-1 try-2 try-1")
		harness.Equal(t, w.Sh(`qubicle list try --json | grep -E '"(id|index|held|insertions|exit_code)"' | tr -dc '[:alnum:]:\n' | sed -n "6,10p;26,30p" | xargs`),
			"id:"+ids[1]+" exitcode:0 insertions:5 index:2 held:1 id:"+ids[2]+" exitcode:7 insertions:6 index:3 held:0\n")
		// All have the same stdin, the same stored setup, and the very same pack.
		harness.Equal(t, w.Sh(`for n in 1 6; do qubicle diff try-$n -- task made | sha256sum; done | uniq | wc -l; stat -c %i $RUNS/*/sent/objects/pack/*.pack | sort | uniq -c | awk '{ print $1 }' | uniq`), "1\n6\n")
		harness.Equal(t, w.Sh("qubicle resume try-4 -- sh -c 'echo $QUBICLE_INDEX'"), "4\n")
		harness.Equal(t, w.Sh("qubicle list try | grep try-4 | grep -c 'echo .QUBICLE_INDEX'; qubicle list try | wc -l"), "1\n7\n")

		w.Sh("qubicle run $L -d --count 2 --name try -- sleep 600 </dev/null; qubicle run $L -d --name alone -- sleep 600 </dev/null")
		w.Start("qubicle run $L -d --count 2 --name try -- true").Exits(125, "already named try-1")
		w.Start("qubicle drop try").Exits(1, "still running")
		w.Start("qubicle stop try alone").Exits(0, "exit 143")
		w.Start("qubicle drop try try-1").Exits(0, "dropped 2 runs") // the newer group
		w.Start("qubicle drop try").Exits(0, "dropped 7 runs")
		harness.Equal(t, w.Sh(`ls "$RUNS" | wc -l`), "1\n")

		// Another project's group does not take the place of this project's run.
		w.Sh("mkdir ../other; cd ../other; qubicle run $L -d --count 2 --name alone -- true </dev/null; qubicle wait alone")
		w.Start("qubicle drop alone").Exits(0, "dropped 1 run")
	})
}

func TestAGroupThatCannotStart(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	for flags, refusal := range map[string]string{
		"--count 2":            "add -d",
		"-d --count 0":         "must be from 1 to 999",
		"-d --count 2 --apply": "cannot all be applied",
		"-d --count 100 --name " + strings.Repeat("n", 30): "cannot name a run",
	} {
		w.Start("qubicle run "+flags+" -- true").Exits(125, refusal)
	}
	w.Start("qubicle run -d --count 50 -- absent").Exits(127, "command not found")
	p := w.Start("qubicle run -d --count 3 --name web --publish $1:80 -- sleep 600", harness.FreePort(t))
	p.Exits(125, "did not start", "started 1 of 3 runs")
	harness.Equal(t, strings.Count(p.Stderr.String(), "did not start"), 1)
	w.Sh("qubicle stop web")
}
