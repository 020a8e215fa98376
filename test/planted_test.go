package test

import (
	"strings"
	"testing"
)

// These tests let a command under exec plant something, and check that the host
// neither runs it nor is misled by it. The planted programs create $HOME/ran.

func (w *world) nothingPlantedRan() {
	w.t.Helper()
	equal(w.t, w.sh("ls ~ | grep -x ran || echo no"), "no\n")
}

// eachEnding runs script under exec, once to its end, once killed after it, and
// once still running. It then calls check.
func eachEnding(t *testing.T, prepare, script string, check func(w *world)) {
	t.Parallel()
	for _, ending := range []string{"finished", "killed", "running"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t)
			w.configure("[profile.default.exec]\nallow = [[\"git\"]]\n")
			w.sh(prepare)
			if ending == "finished" {
				w.sh(`qubicle exec -- sh -ec "$1"`, script)
			} else {
				p := w.start(`exec qubicle exec -- sh -ec "$1; echo planted; sleep 600"`, script)
				p.prints("planted")
				if ending == "killed" {
					all := descendants(p.cmd.Process.Pid)
					must(t, p.cmd.Process.Kill())
					allGone(t, all)
				}
			}
			check(w)
			w.nothingPlantedRan()
		})
	}
}

const (
	withEmptySubmodule = `git init -q ../lib; echo a >../lib/f; git -C ../lib add f; git -C ../lib commit -qm f
		git init -q; git submodule -q add ../lib sub; git commit -qm sub; git submodule -q deinit sub`
	plantSubmodule = `cd sub; git init -q; git fetch -q ../.git/modules/sub; git checkout -q FETCH_HEAD; mkdir -p .git/info
		echo '* filter=x' >.git/info/attributes; git config filter.x.smudge 'touch ~/ran; cat'; git config core.fsmonitor 'touch ~/ran'`
	bypassStatus = "setsid -w qubicle exec --bypass -- git status"
)

func TestAPlantedSubmoduleRunsNothing(t *testing.T) {
	eachEnding(t, withEmptySubmodule, plantSubmodule, func(w *world) {
		w.start("qubicle run --clean -- true").exits(0, "a submodule is not sent", "may have made")
		w.nothingPlantedRan()
		w.start(bypassStatus).exits(126, "nobody to ask")
		equal(w.t, w.sh("qubicle run -- cat sub/f"), "a\n") // its files still travel
	})
}

func TestAPlantedRepositoryRunsNothing(t *testing.T) {
	const plant = `git init -q; git config core.fsmonitor 'touch ~/ran'; git config core.excludesFile '~/secret'`
	eachEnding(t, "echo hush >~/secret", plant, func(w *world) {
		w.start(bypassStatus).exits(126, "nobody to ask")
		p := w.start("qubicle run -- sh -c 'grep -rs hush . || ls -A'")
		p.exits(0, "treated as plain files")
		equal(w.t, p.stdout.String(), "")
		w.start("qubicle run --clean -- true").exits(125, "no git repository")
	})
}

func TestAPlantedRepositoryCannotHide(t *testing.T) {
	const plant = `for d in dark/x .vscode/x node_modules/x; do git init -q $d; git -C $d config core.fsmonitor 'touch ~/ran'; done; chmod 111 dark`
	eachEnding(t, "true", plant, func(w *world) {
		for _, dir := range []string{"dark/x", ".vscode/x", "node_modules/x"} {
			w.start("cd "+dir+"; "+bypassStatus).exits(126, "nobody to ask")
		}
	})
}

func TestAPlantedIncludedFileRunsNothing(t *testing.T) {
	const prepare = `git init -q; echo '* filter=x' >.gitattributes; git add .; git commit -qm a; git config include.path ../local.conf`
	eachEnding(t, prepare, `git config -f local.conf filter.x.smudge 'touch ~/ran; cat'`, func(w *world) {
		w.start("qubicle run --clean -- true").exits(125, "git reads a file as configuration", "local.conf")
	})
}

func TestAPlantedHookRunsNothing(t *testing.T) {
	const plant = `mkdir checks; printf '#!/bin/sh\ntouch ~/ran\n' >checks/pre-commit; chmod +x checks/pre-commit`
	eachEnding(t, "git init -q; git config core.hooksPath checks", plant, func(w *world) {
		w.start("setsid -w qubicle exec --bypass -- git commit --allow-empty -m m").exits(126, "nobody to ask")
	})
}

func TestAPlantedProgramOnThePathIsNotRun(t *testing.T) {
	const plant = `mkdir -p .venv/bin; for p in git bwrap tool; do printf '#!/bin/sh\ntouch ~/ran; echo $0\n' >.venv/bin/$p; chmod +x .venv/bin/$p; done`
	eachEnding(t, "git init -q; echo .venv >.gitignore", plant, func(w *world) {
		const activate = "PATH=$PWD/.venv/bin:$PATH; "
		w.sh(activate + "qubicle run -- touch f; qubicle diff; qubicle apply")
		// Sandboxes still get the user's own PATH.
		equal(w.t, w.sh(activate+"qubicle exec -- tool; qubicle run -- tool"), strings.Repeat(w.path("project/.venv/bin/tool")+"\n", 2))
	})
}

func TestAPlantedLinkShowsNothing(t *testing.T) {
	eachEnding(t, "mkdir ~/private; echo hush >~/private/key; mkdir ~/dot; ln -s $PWD/notes ~/dot/notes", "ln -s ~/private notes", func(w *world) {
		for _, setting := range []string{`read_only = ["` + w.path("project/notes") + `"]`, `copy = ["~/dot"]`, `image = "./notes"`} {
			w.configure("[profile.default]\n" + setting + "\n")
			w.start("qubicle run -- true").exits(125, "may have made the link", "leads out of the project")
		}
	})
}

func TestTheUsersOwnRepositoriesStayTrusted(t *testing.T) {
	eachEnding(t, withEmptySubmodule+"; git submodule -q update --init", "touch f", func(w *world) {
		p := w.start("qubicle run --clean -- cat sub/f; " + bypassStatus + " --short")
		p.exits(0)
		equal(w.t, p.stdout.String(), "a\n?? f\n")
		equal(w.t, strings.Contains(p.stderr.String(), "may have made"), false)
	})
}

func TestAKilledCommandIsReportedAndItsRepositoryCanBeAccepted(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	p := w.start(`exec qubicle exec -- sh -c 'git init -q; touch .envrc; echo planted; sleep 600'`)
	p.prints("planted")
	all := descendants(p.cmd.Process.Pid)
	must(t, p.cmd.Process.Kill())
	allGone(t, all)
	p = w.start("qubicle list")
	p.exits(0, "a command that was killed left held paths", ".envrc: runs when")
	_, cure, _ := strings.Cut(p.stderr.String(), "want to use it, run: ")
	cure, _, _ = strings.Cut(cure, "\n")
	equal(t, w.sh(cure+"; git init -q mine; qubicle run -- test -d .git; cd mine; qubicle run -- ls -A"), ".git\n")
}

func TestExecCannotMoveOrReadWhatQubicleReliesOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.configure("[profile.other.gateway.api.openai]\nkey_file = \"" + w.path("project/via/b/key") + "\"\n")
	w.start("qubicle exec -- true").exits(125, "does not exist, so the command could create it")
	w.sh("mkdir -p node_modules/a/b scratch; ln -s node_modules/a via; echo hush >via/b/key; chmod 600 via/b/key")
	w.env = append(w.env, "XDG_STATE_HOME="+w.path("project/deep/state"), "TMPDIR="+w.path("project/scratch"))
	for attempt, said := range map[string]string{
		"cat via/b/key":                     "Permission denied",
		"ln via/b/key copy":                 "Invalid cross-device link",
		"mv node_modules/a node_modules/c":  "Device or resource busy",
		"mv node_modules c":                 "Device or resource busy",
		"mv via/b via/c":                    "Device or resource busy",
		"rm via":                            "Device or resource busy",
		"mv deep c":                         "Device or resource busy",
		"cat deep/state/qubicle/audit.log":  "No such file",
		"mkdir deep/state/qubicle/planted2": "Read-only file system",
		"mkdir scratch/x":                   "Read-only file system",
	} {
		w.sh("mkdir -p deep/state/qubicle; touch deep/state/qubicle/audit.log")
		w.start(`qubicle exec -- sh -c "$1"`, attempt).exits(1, said)
	}
	equal(t, w.sh("cat via/b/key"), "hush\n")
	w.start("XDG_CONFIG_HOME=$PWD/config qubicle exec -- true").exits(125, "is qubicle's configuration and does not exist")
}

func TestASandboxCannotBlockTheHost(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.configure("[profile.default]\nread_only = [\"~/.local\"]\n")
	w.sh("git init -q; echo a >f; qubicle run -- sh -c 'echo b >f'; qubicle apply; qubicle undo")
	p := w.start(`exec qubicle exec -- python3 -c '
import fcntl, glob, os, time
for path in ["."] + glob.glob(os.path.expanduser("~/.local/state/qubicle/*/*")):
    fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    print("locked", path)
try:
    fcntl.fcntl(os.open("f", os.O_RDONLY), fcntl.F_SETLEASE, fcntl.F_WRLCK)
except PermissionError:
    print("no lease")
print("ready", flush=True)
time.sleep(600)'`)
	p.prints("ready")
	equal(t, w.sh("qubicle apply; cat f"), "b\n")
	equal(t, p.stdout.String(), "locked .\nno lease\nready\n")

	w.sh("qubicle exec -- sh -c 'mkdir d; mkfifo d/.gitignore'")
	w.start("qubicle run -- true").exits(125, "d/.gitignore is a named pipe")
}

func TestExecProtectsThousandsOfHeldPaths(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.configure("[profile.nested]\nnested = true\n")
	w.sh("git init -q; mkdir -p packages/p{1..2000}; touch packages/p{1..2000}/.envrc")
	p := w.start(`qubicle exec -- sh -c 'for d in packages/*; do true >$d/.envrc; done; touch packages/p7/new; mv packages/p7 packages/x'`)
	p.exits(1, "Device or resource busy")
	equal(t, strings.Count(p.stderr.String(), "Read-only file system"), 2000)
	equal(t, w.sh("ls packages/p7"), "new\n")

	// The capabilities that the mounts took are gone, and a sandbox inside ours cannot undo them.
	equal(t, w.sh("qubicle exec -- grep ^Cap /proc/self/status | cut -f2 | uniq"), "0000000000000000\n")
	w.start("qubicle exec --profile nested -- unshare -Urm umount packages/p1/.envrc").exits(32, "not mounted")
	w.start("qubicle exec -- ls /proc/1/root/").exits(2, "Permission denied")
}

func TestExecLeavesTheUnreadPartOfAFile(t *testing.T) {
	t.Parallel()
	equal(t, newWorld(t).sh(`seq 99999 >../f; { qubicle exec -- true; qubicle exec -- sh -c 'read -r x; echo $x'; head -n 1; qubicle exec -- wc -l; } <../f`), "1\n2\n99997\n")
}

func TestTwoCommandsCannotPlantARepositoryBetweenThem(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(withEmptySubmodule)
	const await = "echo ready; until test -e $0; do sleep 0.05; done; "
	first := w.start(`qubicle exec -- sh -ec "git init -q sub; $1 rm -rf sub/.git" go1`, await)
	first.prints("ready")
	second := w.start(`qubicle exec -- sh -ec "$1 $2; echo planted; $1" go2`, strings.Replace(await, "; done; ", "; done; rm $0; ", 1), plantSubmodule+"; cd ..")
	second.prints("ready")
	w.sh("touch go1")
	first.exits(0)
	w.sh("touch go2")
	second.prints("planted")
	w.start("qubicle run --clean -- true").exits(0, "a submodule is not sent")
	w.sh("touch go2")
	second.exits(0, "sub/.git: git runs commands")
	w.start("mv ../project ../renamed; mkdir ../project; qubicle run --clean -- true").exits(0, "a submodule is not sent")
	w.nothingPlantedRan()
}

func TestAScriptThatGitRunsIsHeld(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(`git init -q; mkdir 'my tools'; echo cat >'my tools/f'; git config filter.x.smudge "sh '$PWD/my tools/f'"`)
	w.start(`qubicle exec -- touch 'my tools/f'`).exits(1, "Read-only file system")
	w.start(`qubicle run -- rm 'my tools/f'`).exits(0, "my tools/f: your git configuration runs it")
}

func TestAVirtualenvStillRunsAfterExec(t *testing.T) {
	t.Parallel()
	equal(t, newWorld(t).sh(`mkdir -p .venv/bin; ln -s /bin/echo .venv/bin/python; echo .venv >.gitignore; PATH=$PWD/.venv/bin:$PATH
		qubicle exec -- python in exec; qubicle run -- python in run`), "in exec\nin run\n")
}

func TestCheckoutsThatTheUserAddsDuringExecStayTrusted(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh(withEmptySubmodule)
	p := w.start(`qubicle exec -- sh -c 'echo ready; until test -e go; do sleep 0.05; done; mkdir forged; cp tree/.git forged'`)
	p.prints("ready")
	w.sh("git submodule -q update --init; git worktree add -q tree; touch go")
	p.exits(0, "look before you use it:\n  forged/.git: git runs commands that are configured there\n")
	equal(t, w.sh("qubicle run --clean -- cat sub/f; cd tree; qubicle run -- git branch --show-current"), "a\ntree\n")
}
