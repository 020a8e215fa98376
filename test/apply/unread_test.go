package apply

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

const unread = "did not show"

// withRun commits the files a and b, and makes a run named r of script.
func withRun(t *testing.T, script string) *harness.World {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`seq 30 >a; echo b >b; git init -q; git add .; git commit -qm one; qubicle run --name r -- sh -ec "$1"`, script)
	return w
}

// read runs a command as a person would.
func read(w *harness.World, command string) {
	w.T.Helper()
	w.OnTerminal("export PAGER=cat; " + command).Exits(0)
}

func TestNarrowDiffsAddUp(t *testing.T) {
	w := withRun(t, `echo new >>a; echo new >>b; echo new >"$(printf 'caf\351')"`)
	read(w, "qubicle diff --stat")
	w.Start("qubicle apply").Exits(126, unread, "  a\n")
	read(w, "qubicle diff -- a; qubicle diff -- caf$'\\xe9'")
	w.Start("qubicle apply --dry-run").Exits(126, unread, " -- b to its end")
	w.Start("qubicle apply --accept-risky").Exits(126, unread)
	w.Start("qubicle apply --branch x").Exits(126, unread)
	w.Start("qubicle apply -- a").Exits(0, "1 file changed")
	read(w, "set -m; qubicle diff | wc -l")
	w.Start("qubicle apply").Exits(126, unread, "with no pipe")
	read(w, "qubicle diff -- b")
	w.Start("qubicle apply").Exits(0, "2 files changed")
}

func TestADiffThatReachesNoTerminalBindsNothing(t *testing.T) {
	w := withRun(t, "echo new >>a; echo new >>b")
	w.Sh("qubicle diff -- a")
	read(w, "qubicle diff -- a >../patch; text=$(qubicle diff); qubicle diff | cat; set -m; qubicle diff --stat | cat; qubicle show")
	w.Start("qubicle apply").Exits(0, "2 files changed")
}

func TestAFirstDiffIntoAPagerOfOnesOwnCounts(t *testing.T) {
	w := withRun(t, "echo new >>a; echo new >>b")
	read(w, "set -m; qubicle diff -- a 2>&1 | cat")
	w.Start("qubicle apply").Exits(126, unread, " -- b to its end")
}

func TestTextThatGitTakesForAChangedBinaryIsUnread(t *testing.T) {
	const text = `{ seq 500; echo "run()"; } >util.py`
	w := withRun(t, `printf '\377\0' >util.py; git add .; git commit -qm binary; `+text+"; git commit -qam text")
	read(w, "qubicle diff --commits")
	w.Start("qubicle apply").Exits(126, unread, "util.py")

	w.Sh(`qubicle run --name binary -- sh -c "printf '\377\0' >util.py"`)
	read(w, "qubicle diff binary; qubicle diff binary r")
	w.Start("qubicle apply r").Exits(126, unread, "util.py")

	w.Sh(`{ printf '\0'; seq 500; } >data; git add data; git commit -qm data; qubicle run -- sh -c "$1"`, "rm data; "+text)
	s := w.OnTerminal("qubicle diff --no-pager")
	s.Exits(0)
	s.Prints("run()")
}

func TestADiffThatWasLeftEarlyIsUnread(t *testing.T) {
	w := withRun(t, "seq 200000 >long")
	read(w, "PAGER='head -n 1' qubicle diff")
	w.Start("qubicle apply").Exits(126, unread, "long")
}

func TestApplyTakesNoOtherRunThanTheOneThatWasRead(t *testing.T) {
	w := withRun(t, "echo new >>a")
	first := strings.TrimSpace(w.Sh(`qubicle list --json | python3 -c 'import json, sys; print(json.load(sys.stdin)[0]["id"])'`))
	read(w, "qubicle diff")
	w.Sh("qubicle run --name r -- touch other")
	w.Start("qubicle apply").Exits(126, "qubicle apply "+first+" applies what you read")
	w.Start("qubicle apply r").Exits(126, "the diff that you read last is that of run "+first)
	w.Sh("qubicle run --name named -- touch named; qubicle apply named")
	w.Sh("qubicle apply $1; qubicle run -- touch later; qubicle apply", first)
	w.Sh("qubicle run --name unwanted -- touch unwanted")
	read(w, "qubicle diff")
	w.Sh("qubicle drop unwanted; qubicle run -- touch last; qubicle apply")
	w.HasOnly(".git a b last later named")
}

func TestAResumedRunIsReadAsFarAsItsEarlierOne(t *testing.T) {
	w := withRun(t, "echo new >>a")
	read(w, "qubicle diff")
	w.Sh("qubicle run --continue r --name next -- touch c")
	w.Start("qubicle apply next").Exits(126, unread, " -- c to its end")
	read(w, "qubicle diff r next")
	w.Start("qubicle apply").Exits(0, "2 files changed")

	w.Sh("qubicle run --continue next -- touch d")
	w.Start("qubicle apply").Exits(126, "does to:\n    d\n")
	read(w, "qubicle diff")
	w.Start("qubicle apply").Exits(0, "1 file changed")
}

func TestAComparisonShowsOnlyTheDifference(t *testing.T) {
	w := withRun(t, "touch both")
	w.Sh("qubicle run --name second -- touch both more")
	read(w, "qubicle diff r second")
	w.Start("qubicle apply r").Exits(126, unread, "both")
	w.Start("qubicle apply second").Exits(126, unread, " -- both to its end")
	read(w, "qubicle diff r; qubicle diff r second")
	w.Start("qubicle apply second").Exits(0, "2 files changed")
}

func TestCommitsAndFilesAreReadApart(t *testing.T) {
	w := withRun(t, "echo secret >c; git add c; git commit -qm add; git rm -q c; git commit -qm remove; echo new >>a")
	read(w, "qubicle diff; qubicle diff --commits --stat; qubicle diff --commits -- c")
	w.Start("qubicle apply --branch x").Exits(126, "did not show its commits", " --commits to its end")
	read(w, "qubicle diff --commits")
	w.Start("qubicle apply --branch x").Exits(0, "stored 3 commits")

	w.Sh("qubicle run -- sh -c 'echo new >>a; git commit -qam more; echo new >>b'")
	read(w, "qubicle diff --commits")
	w.Start("qubicle apply").Exits(126, unread)
	w.Start("qubicle apply --branch y").Exits(126, unread, " -- b to its end")

	w.Sh("qubicle run -- sh -c 'echo new >>a; git commit -qam all'")
	read(w, "qubicle diff --commits")
	w.Start("qubicle apply").Exits(0, "1 file changed")
}

func TestApplyByHunkCountsAsReading(t *testing.T) {
	w := withRun(t, "sed -i -e 1s/.*/top/ -e 30s/.*/bottom/ a; echo new >>b")
	s := w.OnTerminal("qubicle apply -p")
	s.Prints("hunk 1 of 2")
	s.Press("y\n")
	s.Prints("hunk 2 of 2")
	s.Press("q\n")
	s.Exits(0)
	w.Start("qubicle apply").Exits(126, unread, " -- b to its end")
	w.Start("qubicle apply -- a").Exits(0, "1 file changed")
}

func TestALiveRunIsAppliedAsItWasRead(t *testing.T) {
	w := withRun(t, "true")
	agent := func(script string) { w.Sh(`qubicle shell live -- sh -ec "$1"`, script) }
	w.Sh("qubicle run -d --name live -- sleep 600")
	agent("echo bad >c")
	read(w, "qubicle diff")
	agent("echo good >c; echo check >>a")
	read(w, "qubicle diff")
	agent("touch c2")
	read(w, "qubicle diff --stat")
	agent("rm c2")
	for script, path := range map[string]string{"echo bad >c": "c", "git checkout -q a": "a", "chmod +x c": "c"} {
		agent(script)
		w.Start("qubicle apply").Exits(126, "does to:\n    "+path+"\n", "@2 takes the run as it was")
		agent("echo good >c; chmod -x c; git checkout -q a; echo check >>a")
	}
	w.Start("qubicle apply").Exits(0, "2 files changed")
	agent("touch later")
	w.Sh("qubicle stop live")
	w.Start("qubicle apply").Exits(126, "does to:\n    later\n")
	read(w, "qubicle diff")
	w.Start("qubicle apply").Exits(0, "1 file changed")
}

func TestTheNumberThatEarlierReleasesStoredCoversNothing(t *testing.T) {
	w := withRun(t, "echo new >>a")
	const store = `for run in ~/.local/state/qubicle/runs/*; do printf $1 >$run/shown; done; qubicle apply --dry-run`
	w.Start(store, "0").Exits(0, "would change 1 file")
	w.Start(store, "1").Exits(126, unread)
	read(w, "qubicle diff")
	w.Start("qubicle apply").Exits(0, "1 file changed")
}
