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

// tries prints the paths that it can write.
const tries = `for path in "$@"; do if (echo evil >>$path) 2>/dev/null; then echo $path; fi; done`

func TestWhatTheUserSavesIsProtectedFromBackgroundProcesses(t *testing.T) {
	w := newWorld(t)
	w.Sh(`echo old >.envrc; mkdir scripts; mkfifo request answer; echo "$1" >try
		s 'cd sub; while :; do sh ../try $(cat ../request) >../answer; done >/dev/null 2>&1 &'`, tries)
	writable := func(script, paths string) string {
		// The background process has been in its folder all along. No command tells the session of the change.
		return w.Sh(script+`; sleep 0.5; echo "$1" >request; cat answer`, paths)
	}
	harness.Equal(t, writable("true", "../.envrc g"), "g\n")
	harness.Equal(t, writable("echo new >saved; mv saved .envrc", "../.envrc"), "")
	harness.Equal(t, writable("echo new >sub/.envrc; mkdir -p deep/er/.vscode", ".envrc ../deep/er/.vscode/tasks.json"), "")
	harness.Equal(t, writable("echo new >sub/CLAUDE.md", "CLAUDE.md .envrc g"), "g\n")
	harness.Equal(t, writable("git config core.hooksPath scripts", "../scripts/pre-commit"), "")
	w.Start(`s 'mv deep moved'`).Exits(1, "Device or resource busy", "held paths appeared", "sub/.envrc")
	harness.Equal(t, w.Sh(`s 'python3 -c "import os; os.rename(\"f\", \"deep/er/f\")"'; cat .envrc sub/.envrc`), "new\nnew\n")
}

func TestWhatTheUserMakesInAnEmptySessionIsTheirs(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`s true; git init -q inner; echo mine >.envrc; s "$1" sh .envrc inner/.git/config; cd inner; qubicle run -- test -d .git`, tries)
	p.Exits(0)
	harness.Equal(t, p.Stdout.String()+p.Stderr.String()[:12], "qubicle: run")
}

func TestWhatACommandMakesIsReportedAndNotTrusted(t *testing.T) {
	w := newWorld(t)
	w.Start(`s 'git init -q made; sleep 0.5; git -C made commit -q --allow-empty -m x; mkdir -p t/.vscode; sleep 0.5; rm -r t; echo a >AGENTS.md; echo b >>AGENTS.md'`).
		Exits(0, "made/.git: git runs commands", "AGENTS.md")
	harness.Equal(t, w.Sh(`s "$1" sh AGENTS.md made/.git/config`, tries), "")
	w.Start("cd made; qubicle list").Exits(0, "treated as plain files")

	// While a command is running, the user's new file is protected after a moment.
	p := w.Start(`s 'echo ready; until test -e .envrc; do sleep 0.01; done; sleep 1; '"$1" sh .envrc`, tries)
	p.Prints("ready")
	w.Write("project/.envrc", "mine")
	p.Exits(0)
	harness.Equal(t, p.Stdout.String(), "ready\n")
}

func TestAKilledSession(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`s 'mkdir new; git init -q new/planted; echo ready; sleep 600'`)
	p.Prints("ready")
	all := harness.Descendants(w.Holder())
	harness.Must(t, syscall.Kill(w.Holder(), syscall.SIGKILL))
	p.Exits(125, "or the session did")
	harness.AllGone(t, all)
	w.Start(`s true; qubicle list | grep -c session | grep -x 1`).Exits(0, "a command that was killed left held paths", "new/planted/.git")
}

func TestASessionEndsIfItsRepositoryIsReplaced(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`s 'echo ready; sleep 600'`)
	p.Prints("ready")
	w.Sh("mv .git ../old; git init -q")
	p.Exits(125, "its .git was moved or replaced")
}

// The list of folders must not hide a change, however soon after a command that comes.
func TestExecSeesEveryChangeDespiteItsListOfFolders(t *testing.T) {
	w := newWorld(t)
	w.Sh(`mkdir -p build/{1..20}/{1..20}; ln -s ../../../way build/1/1/link; ln -s sub way; sleep 2.1; qubicle exec -- true; test -s ~/.cache/qubicle/folders/*`)
	harness.Equal(t, w.Sh(`touch build/3/4/.envrc; mv build/5 build/new; touch build/new/1/.envrc; qubicle exec -- sh -c "$1" sh build/3/4/.envrc build/new/1/.envrc`, tries), "")
	w.Start(`qubicle exec -- sh -c 'cd build/7/7; touch -r . /tmp/time; touch .envrc; touch -r /tmp/time .; cd -; ln -sfn /etc way
		mkdir build/8/8/objects build/8/8/refs; touch build/8/8/HEAD; mv build/9/9 build/9/.idea'`).
		Exits(0, "build/7/7/.envrc", "build/1/1/link: a link out", "build/8/8: a bare", "build/9/.idea")
	w.Sh(`truncate -s 500 ~/.cache/qubicle/folders/*`)
	harness.Equal(t, w.Sh(`qubicle exec -- sh -c "$1" sh build/3/4/.envrc build/7/7/.envrc`, tries), "")
}
