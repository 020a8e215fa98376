package exec

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

// These tests let a command under exec plant something, and check that it never reaches the project,
// or that the host is not misled by it. The planted programs create $HOME/ran.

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
				w.Sh("sleep 1") // in which its changes arrive
				if ending == "killed" {
					all := harness.Descendants(p.Cmd.Process.Pid)
					harness.Must(t, p.Cmd.Process.Kill())
					harness.AllGone(t, all)
				}
			}
			check(w)
			w.Sh("qubicle exec -- true") // which finds what a killed command has left
			check(w)
			nothingPlantedRan(w)
		})
	}
}

const (
	withEmptySubmodule = `git init -q ../lib; echo a >../lib/f; git -C ../lib add f; git -C ../lib commit -qm f
		git init -q; git submodule -q add ../lib sub; git commit -qm sub; git submodule -q deinit sub`
	plantSubmodule = `cd sub; git init -q; echo a >f; git add f; git commit -qm f; mkdir -p .git/info
		echo '* filter=x' >.git/info/attributes; git config filter.x.smudge 'touch ~/ran; cat'; git config core.fsmonitor 'touch ~/ran'`
	bypassStatus = "setsid -w qubicle exec --bypass -- git status"
)

func TestNoRepositoryReachesTheProject(t *testing.T) {
	const plant = `top=$PWD; ` + plantSubmodule + `; cd $top
		for d in dark/x new node_modules/x dist/x; do git init -q $d; git -C $d config core.fsmonitor 'touch ~/ran'; done
		git init -q --bare bare; git init -q --bare dist/bare; mkdir led; echo gitdir: ../bare >led/.git; chmod 111 dark
		git config core.fsmonitor 'touch ~/ran'; mkdir -p .git/hooks; echo 'touch ~/ran' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`
	eachEnding(t, withEmptySubmodule+"; printf 'node_modules\ndist\n' >.gitignore", plant, func(w *harness.World) {
		harness.Equal(w.T, w.Sh(`git status >/dev/null; git commit -q --allow-empty -m mine
			find . -name .git -prune -o -type d -exec git -C {} rev-parse --absolute-git-dir ';' | sort -u`), w.Path("project/.git")+"\n")
	})
}

func TestAPlainFolderStaysOne(t *testing.T) {
	eachEnding(t, "true", `git init -q; git config core.fsmonitor 'touch ~/ran'; touch f`, func(w *harness.World) { w.HasOnly("f") })
}

func TestWhatTheUsersGitRunsIsHeld(t *testing.T) {
	const prepare = `git init -q; mkdir 'my tools'; echo cat >'my tools/f'; git add .; git commit -qm a
		git config include.path ../local.conf; git config core.hooksPath checks; git config filter.x.smudge "sh '$PWD/my tools/f'"`
	const plant = `git config -f local.conf core.fsmonitor 'touch ~/ran'; echo 'touch ~/ran' >'my tools/f'
		mkdir checks; printf '#!/bin/sh\ntouch ~/ran\n' >checks/pre-commit; chmod +x checks/pre-commit; touch plain`
	eachEnding(t, prepare, plant, func(w *harness.World) {
		harness.Equal(w.T, w.Sh("git commit -q --allow-empty -m mine; git status --short"), "?? plain\n")
	})
}

func TestAPlantedProgramOnThePathIsNotRun(t *testing.T) {
	const plant = `mkdir bin; for p in git bwrap tool; do printf '#!/bin/sh\ntouch ~/ran; echo $0\n' >bin/$p; chmod +x bin/$p; done`
	eachEnding(t, "git init -q", plant, func(w *harness.World) {
		const activate = "PATH=$PWD/bin:$PATH; "
		w.Sh(activate + "qubicle run -- mktemp fXXX; qubicle diff; qubicle apply")
		// Sandboxes still get the user's own PATH.
		harness.Equal(w.T, w.Sh(activate+"qubicle exec -- tool; qubicle run -- tool"), strings.Repeat(w.Path("project/bin/tool")+"\n", 2))
	})
}

func TestALinkOutOfTheProjectIsHeld(t *testing.T) {
	const plant = "ln -s ~/private notes; mkdir -p dist/a; ln -s ../../../home dist/a/home; ln -s . here; ln -s here/.. up"
	eachEnding(t, "git init -q; echo dist >.git/info/exclude", plant, func(w *harness.World) {
		harness.Equal(w.T, w.Sh("find . -type l"), "./here\n")
	})
}

// The host writes into the copy, and must not follow a link that it finds there.
func TestALinkInTheCopyLeadsTheHostNowhere(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`git init -q; echo kept >.gitignore; mkdir -p kept/d plain ~/aim/refs/heads; touch kept/d/f kept/f plain/f; git add .; git commit -qm one
		echo hush | tee ~/aim/{f,HEAD,index,config,refs/heads/main}`)
	before := w.Fingerprint("home/aim", true)
	p := w.Start(`qubicle exec -- sh -ec 'rm -rf kept/* plain .git; for d in kept/d plain .git; do ln -s $0 $d; done; ln -s $0/f kept/f; echo ready; read -r line' ~/aim </dev/null || true`)
	p.Exits(0)
	w.Sh(`echo mine | tee kept/d/f kept/f; git commit -q --allow-empty -m two`)
	harness.Equal(t, w.Sh(`qubicle exec -- sh -c 'cat kept/f; git log --format=%s'; grep -rl hush . ~/.local/state ~/.cache || true`), "mine\ntwo\none\n")
	harness.Equal(t, w.Fingerprint("home/aim", true), before)
}

func TestExecCannotChangeOrReadWhatQubicleReliesOn(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.other.gateway.api.openai]\nkey_file = \"" + w.Path("project/via/b/key") + "\"\n")
	w.Sh("mkdir -p node_modules/a/b scratch deep/state/qubicle; ln -s node_modules/a via; echo hush >via/b/key")
	w.Env = append(w.Env, "XDG_STATE_HOME="+w.Path("project/deep/state"), "TMPDIR="+w.Path("project/scratch"))
	for _, attempt := range []string{"cat via/b/key", "ls deep/state/qubicle", "ls scratch"} {
		w.Start(`qubicle exec -- sh -c "$1 || exit 1"`, attempt).Exits(1, "No such file")
	}
	w.Start(`qubicle exec -- sh -ec 'echo evil >via/b/key; mkdir -p deep/state/qubicle/evil scratch/evil other/b; echo evil >other/b/key; ln -sfn other via'`).
		Exits(0, "via: it leads to a key file")
	w.Sh("qubicle exec -- rm -rf node_modules deep scratch via")
	harness.Equal(t, w.Sh("cat via/b/key; find deep scratch -name evil"), "hush\n")
	w.Sh("export XDG_CONFIG_HOME=$PWD/config; qubicle exec -- sh -c 'mkdir -p config/qubicle; touch config/qubicle/config.toml'; test ! -e config/qubicle")
}

// Release 0.2.0 let a command write to the project, and marked the paths that it had made.
func TestAMarkOfTheLastReleaseStillProtects(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default.exec]\nallow = [[\"git\"]]\n")
	w.Sh(withEmptySubmodule + `; mkdir -p ~/.local/state/qubicle/planted
		touch ~/.local/state/qubicle/planted/$(printf %s $PWD/sub/.git | sha256sum | cut -c-32); ` + plantSubmodule)
	w.Start("qubicle exec -- cat sub/f").Exits(0)
	w.Start("cd sub; "+bypassStatus).Exits(126, "nobody to ask")
	w.Start("qubicle run --clean -- true").Exits(0, "a submodule is not sent", "may have made")
	nothingPlantedRan(w)
	p := w.Start("cd sub; qubicle list")
	p.Exits(0, "treated as plain files")
	_, cure, _ := strings.Cut(p.Stderr.String(), "want to use it, run: ")
	cure, _, _ = strings.Cut(cure, "\n")
	harness.Equal(t, w.Sh("git -C sub config --unset core.fsmonitor; "+cure+"; cd sub; qubicle exec -- git log --format=%s 2>&1"), "f\n")
}

func TestTheUsersOwnRepositoriesStayTrusted(t *testing.T) {
	eachEnding(t, withEmptySubmodule+"; git submodule -q update --init", "touch f", func(w *harness.World) {
		p := w.Start("qubicle run --clean -- cat sub/f; " + bypassStatus + " --short")
		p.Exits(0)
		harness.Equal(w.T, p.Stdout.String(), "a\n?? f\n")
		harness.Equal(w.T, strings.Contains(p.Stderr.String(), "may have made"), false)
	})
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

	w.Sh("qubicle exec -- sh -c 'mkdir d; mkfifo d/.gitignore .git/packed-refs.new; touch d/f'; test -e d/f; test ! -e d/.gitignore; qubicle run -- true")
}

func TestExecLeavesTheUnreadPartOfAFile(t *testing.T) {
	t.Parallel()
	harness.Equal(t, harness.NewWorld(t).Sh(`seq 99999 >../f; { qubicle exec -- true; qubicle exec -- sh -c 'read -r x; echo $x'; head -n 1; qubicle exec -- wc -l; } <../f`), "1\n2\n99997\n")
}

func TestAVirtualenvStillRunsAfterExec(t *testing.T) {
	t.Parallel()
	harness.Equal(t, harness.NewWorld(t).Sh(`mkdir -p .venv/bin; ln -s /bin/echo .venv/bin/python; echo .venv >.gitignore; PATH=$PWD/.venv/bin:$PATH
		qubicle exec -- python in exec; qubicle run -- python in run`), "in exec\nin run\n")
}

func TestCheckoutsThatTheUserAddsDuringExecReachIt(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(withEmptySubmodule)
	p := w.Start(`qubicle exec -- sh -c 'echo ready; until test -e go; do sleep 0.05; done; cat sub/f'`)
	p.Prints("ready")
	w.Sh("git submodule -q update --init; git worktree add -q tree; sleep 0.5; touch go")
	p.Exits(0)
	harness.Equal(t, p.Stdout.String(), "ready\na\n")
	harness.Equal(t, w.Sh("qubicle run --clean -- cat sub/f; cd tree; qubicle exec -- git branch --show-current"), "a\ntree\n")
}
