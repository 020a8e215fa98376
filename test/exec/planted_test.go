package exec

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

// These tests let a command under exec plant something, and check that the host
// neither runs it nor is misled by it. The planted programs create $HOME/ran.

func nothingPlantedRan(w *harness.World) {
	w.T.Helper()
	harness.Equal(w.T, w.Sh("ls ~ | grep -x ran || echo no"), "no\n")
}

// eachEnding runs script under exec, once to its end, once killed after it, and
// once still running. It then calls check.
func eachEnding(t *testing.T, prepare, script string, check func(w *harness.World)) {
	t.Parallel()
	for _, ending := range []string{"finished", "killed", "running"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			w.Configure("[profile.default.exec]\nallow = [[\"git\"]]\n")
			w.Sh(prepare)
			if ending == "finished" {
				w.Sh(`qubicle exec -- sh -ec "$1"`, script)
			} else {
				p := w.Start(`exec qubicle exec -- sh -ec "$1; echo planted; sleep 600"`, script)
				p.Prints("planted")
				if ending == "killed" {
					all := harness.Descendants(p.Cmd.Process.Pid)
					harness.Must(t, p.Cmd.Process.Kill())
					harness.AllGone(t, all)
				}
			}
			check(w)
			nothingPlantedRan(w)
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
	eachEnding(t, withEmptySubmodule, plantSubmodule, func(w *harness.World) {
		w.Start("qubicle run --clean -- true").Exits(0, "a submodule is not sent", "may have made")
		nothingPlantedRan(w)
		w.Start(bypassStatus).Exits(126, "nobody to ask")
		harness.Equal(w.T, w.Sh("qubicle run -- cat sub/f"), "a\n") // its files still travel
	})
}

func TestAPlantedRepositoryRunsNothing(t *testing.T) {
	const plant = `git init -q; git config core.fsmonitor 'touch ~/ran'; git config core.excludesFile '~/secret'`
	eachEnding(t, "echo hush >~/secret", plant, func(w *harness.World) {
		w.Start(bypassStatus).Exits(126, "nobody to ask")
		p := w.Start("qubicle run -- sh -c 'grep -rs hush . || ls -A'")
		p.Exits(0, "treated as plain files")
		harness.Equal(w.T, p.Stdout.String(), "")
		w.Start("qubicle run --clean -- true").Exits(125, "no git repository")
	})
}

func TestAPlantedRepositoryCannotHide(t *testing.T) {
	const plant = `for d in dark/x .vscode/x node_modules/x; do git init -q $d; git -C $d config core.fsmonitor 'touch ~/ran'; done; chmod 111 dark`
	eachEnding(t, "true", plant, func(w *harness.World) {
		for _, dir := range []string{"dark/x", ".vscode/x", "node_modules/x"} {
			w.Start("cd "+dir+"; "+bypassStatus).Exits(126, "nobody to ask")
		}
	})
}

func TestAPlantedIncludedFileRunsNothing(t *testing.T) {
	const prepare = `git init -q; echo '* filter=x' >.gitattributes; git add .; git commit -qm a; git config include.path ../local.conf`
	eachEnding(t, prepare, `git config -f local.conf filter.x.smudge 'touch ~/ran; cat'`, func(w *harness.World) {
		w.Start("qubicle run --clean -- true").Exits(125, "git reads a file as configuration", "local.conf")
	})
}

func TestAPlantedHookRunsNothing(t *testing.T) {
	const plant = `mkdir checks; printf '#!/bin/sh\ntouch ~/ran\n' >checks/pre-commit; chmod +x checks/pre-commit`
	eachEnding(t, "git init -q; git config core.hooksPath checks", plant, func(w *harness.World) {
		w.Start("setsid -w qubicle exec --bypass -- git commit --allow-empty -m m").Exits(126, "nobody to ask")
	})
}

func TestAPlantedProgramOnThePathIsNotRun(t *testing.T) {
	const plant = `mkdir -p .venv/bin; for p in git bwrap tool; do printf '#!/bin/sh\ntouch ~/ran; echo $0\n' >.venv/bin/$p; chmod +x .venv/bin/$p; done`
	eachEnding(t, "git init -q; echo .venv >.gitignore", plant, func(w *harness.World) {
		const activate = "PATH=$PWD/.venv/bin:$PATH; "
		w.Sh(activate + "qubicle run -- touch f; qubicle diff; qubicle apply")
		// Sandboxes still get the user's own PATH.
		harness.Equal(w.T, w.Sh(activate+"qubicle exec -- tool; qubicle run -- tool"), strings.Repeat(w.Path("project/.venv/bin/tool")+"\n", 2))
	})
}

func TestAPlantedLinkShowsNothing(t *testing.T) {
	eachEnding(t, "mkdir ~/private; echo hush >~/private/key; mkdir ~/dot; ln -s $PWD/notes ~/dot/notes", "ln -s ~/private notes", func(w *harness.World) {
		for _, setting := range []string{`read_only = ["` + w.Path("project/notes") + `"]`, `copy = ["~/dot"]`, `image = "./notes"`} {
			w.Configure("[profile.default]\n" + setting + "\n")
			w.Start("qubicle run -- true").Exits(125, "may have made the link", "leads out of the project")
		}
	})
}

func TestTheUsersOwnRepositoriesStayTrusted(t *testing.T) {
	eachEnding(t, withEmptySubmodule+"; git submodule -q update --init", "touch f", func(w *harness.World) {
		p := w.Start("qubicle run --clean -- cat sub/f; " + bypassStatus + " --short")
		p.Exits(0)
		harness.Equal(w.T, p.Stdout.String(), "a\n?? f\n")
		harness.Equal(w.T, strings.Contains(p.Stderr.String(), "may have made"), false)
	})
}

func TestAKilledCommandIsReportedAndItsRepositoryCanBeAccepted(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	p := w.Start(`exec qubicle exec -- sh -c 'git init -q; touch .envrc; echo planted; sleep 600'`)
	p.Prints("planted")
	all := harness.Descendants(p.Cmd.Process.Pid)
	harness.Must(t, p.Cmd.Process.Kill())
	harness.AllGone(t, all)
	p = w.Start("qubicle list")
	p.Exits(0, "a command that was killed left held paths", ".envrc: runs when")
	_, cure, _ := strings.Cut(p.Stderr.String(), "want to use it, run: ")
	cure, _, _ = strings.Cut(cure, "\n")
	harness.Equal(t, w.Sh(cure+"; git init -q mine; qubicle run -- test -d .git; cd mine; qubicle run -- ls -A"), ".git\n")
}

func TestExecCannotMoveOrReadWhatQubicleReliesOn(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.other.gateway.api.openai]\nkey_file = \"" + w.Path("project/via/b/key") + "\"\n")
	w.Start("qubicle exec -- true").Exits(125, "does not exist, so the command could create it")
	w.Sh("mkdir -p node_modules/a/b scratch; ln -s node_modules/a via; echo hush >via/b/key; chmod 600 via/b/key")
	w.Env = append(w.Env, "XDG_STATE_HOME="+w.Path("project/deep/state"), "TMPDIR="+w.Path("project/scratch"))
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
		w.Sh("mkdir -p deep/state/qubicle; touch deep/state/qubicle/audit.log")
		w.Start(`qubicle exec -- sh -c "$1"`, attempt).Exits(1, said)
	}
	harness.Equal(t, w.Sh("cat via/b/key"), "hush\n")
	w.Start("XDG_CONFIG_HOME=$PWD/config qubicle exec -- true").Exits(125, "is qubicle's configuration and does not exist")
}

func TestASandboxCannotBlockTheHost(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nread_only = [\"~/.local\"]\n")
	w.Sh("git init -q; echo a >f; qubicle run -- sh -c 'echo b >f'; qubicle apply; qubicle undo")
	p := w.Start(`exec qubicle exec -- python3 -c '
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
	p.Prints("ready")
	harness.Equal(t, w.Sh("qubicle apply; cat f"), "b\n")
	harness.Equal(t, p.Stdout.String(), "locked .\nno lease\nready\n")

	w.Sh("qubicle exec -- sh -c 'mkdir d; mkfifo d/.gitignore'")
	w.Start("qubicle run -- true").Exits(125, "d/.gitignore is a named pipe")
}

func TestExecProtectsThousandsOfHeldPaths(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.nested]\nnested = true\n")
	w.Sh("git init -q; mkdir -p packages/p{1..2000}; touch packages/p{1..2000}/.envrc")
	p := w.Start(`qubicle exec -- sh -c 'for d in packages/*; do true >$d/.envrc; done; touch packages/p7/new; mv packages/p7 packages/x'`)
	p.Exits(1, "Device or resource busy")
	harness.Equal(t, strings.Count(p.Stderr.String(), "Read-only file system"), 2000)
	harness.Equal(t, w.Sh("ls packages/p7"), "new\n")

	// The capabilities that the mounts took are gone, and a sandbox inside ours cannot undo them.
	harness.Equal(t, w.Sh("qubicle exec -- grep ^Cap /proc/self/status | cut -f2 | uniq"), "0000000000000000\n")
	w.Start("qubicle exec --profile nested -- unshare -Urm umount packages/p1/.envrc").Exits(32, "not mounted")
	w.Start("qubicle exec -- ls /proc/1/root/").Exits(2, "Permission denied")
}

func TestExecLeavesTheUnreadPartOfAFile(t *testing.T) {
	t.Parallel()
	harness.Equal(t, harness.NewWorld(t).Sh(`seq 99999 >../f; { qubicle exec -- true; qubicle exec -- sh -c 'read -r x; echo $x'; head -n 1; qubicle exec -- wc -l; } <../f`), "1\n2\n99997\n")
}

func TestTwoCommandsCannotPlantARepositoryBetweenThem(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(withEmptySubmodule)
	const await = "echo ready; until test -e $0; do sleep 0.05; done; "
	first := w.Start(`qubicle exec -- sh -ec "git init -q sub; $1 rm -rf sub/.git" go1`, await)
	first.Prints("ready")
	second := w.Start(`qubicle exec -- sh -ec "$1 $2; echo planted; $1" go2`, strings.Replace(await, "; done; ", "; done; rm $0; ", 1), plantSubmodule+"; cd ..")
	second.Prints("ready")
	w.Sh("touch go1")
	first.Exits(0)
	w.Sh("touch go2")
	second.Prints("planted")
	w.Start("qubicle run --clean -- true").Exits(0, "a submodule is not sent")
	w.Sh("touch go2")
	second.Exits(0, "sub/.git: git runs commands")
	w.Start("mv ../project ../renamed; mkdir ../project; qubicle run --clean -- true").Exits(0, "a submodule is not sent")
	nothingPlantedRan(w)
}

func TestAScriptThatGitRunsIsHeld(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`git init -q; mkdir 'my tools'; echo cat >'my tools/f'; git config filter.x.smudge "sh '$PWD/my tools/f'"`)
	w.Start(`qubicle exec -- touch 'my tools/f'`).Exits(1, "Read-only file system")
	w.Start(`qubicle run -- rm 'my tools/f'`).Exits(0, "my tools/f: your git configuration runs it")
}

func TestAVirtualenvStillRunsAfterExec(t *testing.T) {
	t.Parallel()
	harness.Equal(t, harness.NewWorld(t).Sh(`mkdir -p .venv/bin; ln -s /bin/echo .venv/bin/python; echo .venv >.gitignore; PATH=$PWD/.venv/bin:$PATH
		qubicle exec -- python in exec; qubicle run -- python in run`), "in exec\nin run\n")
}

func TestCheckoutsThatTheUserAddsDuringExecStayTrusted(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(withEmptySubmodule)
	p := w.Start(`qubicle exec -- sh -c 'echo ready; until test -e go; do sleep 0.05; done; mkdir forged; cp tree/.git forged'`)
	p.Prints("ready")
	w.Sh("git submodule -q update --init; git worktree add -q tree; touch go")
	p.Exits(0, "look before you use it:\n  forged/.git: git runs commands that are configured there\n")
	harness.Equal(t, w.Sh("qubicle run --clean -- cat sub/f; cd tree; qubicle run -- git branch --show-current"), "a\ntree\n")
}
