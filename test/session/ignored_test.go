package session

import (
	"syscall"
	"testing"

	"qubicle/test/harness"
)

// eachWay runs test on ignored folders that are copied, shown through an overlay, and copied for want of one.
func eachWay(t *testing.T, test func(*testing.T, *harness.World)) {
	t.Parallel()
	for _, way := range []string{"small", "overlay", "no overlay"} {
		t.Run(way, func(t *testing.T) {
			w := newWorld(t)
			w.Sh(`printf 'deps\ndist\n' >.gitignore; git add .; git commit -qm two; mkdir -p {deps,dist}/{lib/inner,many} ~/store
				echo safe | tee ~/store/file dist/lib/index; ln ~/store/file deps/lib/index; echo deep | tee {deps,dist}/lib/inner/f; echo hush | tee {deps,dist}/lib/.npmrc`)
			if way != "small" {
				w.Sh("touch {deps,dist}/many/{1..1001}")
			}
			if way == "no overlay" { // the kernel refuses a lower folder with a mount that it may not uncover
				w.Sh(`mkdir deps/mount; sed -i 's|^exec |exec bwrap --dev-bind / / --tmpfs '$PWD'/deps/mount |' ../bin/?`)
			}
			harness.Equal(t, w.Sh("x 'stat -fc %T deps'") == "overlayfs\n" && w.Sh("find ~/.local/state -name 1001") == "", way == "overlay")
			test(t, w)
		})
	}
}

func TestChangesToDependenciesStayWithTheCommands(t *testing.T) {
	eachWay(t, func(t *testing.T, w *harness.World) {
		before := w.Fingerprint("project", false)
		w.Start(`x 'echo evil >>deps/lib/index; mkdir deps/new; echo new >deps/new/f; rm deps/lib/inner/f'`).Exits(0, "git ignores deps,")
		const look = `'cat deps/lib/index deps/new/f; ls -A deps/lib deps/lib/inner | xargs'`
		const want = "safe\nevil\nnew\ndeps/lib: index inner deps/lib/inner:\n"
		harness.Equal(t, w.Sh("x "+look+" 2>&1; s "+look+" 2>&1; cat ~/store/file"), want+want+"safe\n")
		harness.Equal(t, w.Fingerprint("project", false), before)

		// The user's own change of a path wins.
		harness.Equal(t, w.Sh(`rm deps/lib/index; echo mine >deps/lib/index; s 'cat deps/lib/index deps/new/f'; qubicle stop dev; x 'cat deps/lib/index'`), "mine\nnew\nmine\n")
		harness.Equal(t, w.Sh(`qubicle diff $(qubicle exec --review) | grep ^diff | cut -d" " -f3 | xargs`), "a/deps/lib/inner/f a/deps/new/f\n")
		w.Start("qubicle apply $(qubicle exec --review deps/new)").Exits(126, "deps/new/f")
		harness.Equal(t, w.Sh("qubicle apply --accept-risky; cat deps/new/f deps/lib/inner/f"), "new\ndeep\n")
		harness.Equal(t, w.Sh(`qubicle drop --caches; x 'cat deps/lib/inner/f'`), "deep\n")
	})
}

func TestIgnoredFoldersCanBeRenamedAndRemoved(t *testing.T) {
	eachWay(t, func(t *testing.T, w *harness.World) {
		const rename = `python3 -c "import os, sys; os.rename(*sys.argv[1:])"`
		before := w.Fingerprint("project", false)
		harness.Equal(t, w.Sh(`x "$1 deps/lib deps/moved"; x 'cat deps/moved/inner/f; test ! -e deps/lib; ls -A deps/moved | xargs'`, rename), "deep\nindex inner\n")
		if w.Sh("ls -d deps/mount || true") == "" {
			harness.Equal(t, w.Sh(`s 'rm -rf deps; mkdir deps; echo fresh >deps/f'; qubicle stop dev; x 'ls -A deps; cat deps/f'`), "f\nfresh\n")
		}
		harness.Equal(t, w.Fingerprint("project", false), before)
	})
}

func TestABuildReplacesItsOutput(t *testing.T) {
	eachWay(t, func(t *testing.T, w *harness.World) {
		const look = "; find dist -type f -not -path 'dist/many/*' | sort | xargs"
		harness.Equal(t, w.Sh(`s 'echo new >dist/lib/index; rm -r dist/lib/inner; echo app >dist/app'; cat dist/lib/index`+look), "new\ndist/app dist/lib/.npmrc dist/lib/index\n")
		harness.Equal(t, w.Sh(`s 'rm dist/app'`+look), "dist/lib/.npmrc dist/lib/index\n")
		harness.Equal(t, w.Sh(`s 'rm -rf dist; mkdir dist; echo 2 >dist/two'; find dist -type f | sort | xargs`), "dist/lib/.npmrc dist/two\n")
		harness.Equal(t, w.Sh(`qubicle undo; s 'cat dist/lib/index'`+look), "new\ndist/lib/.npmrc dist/lib/index\n")
	})
}

func TestTheUsersChangesToDependenciesReachASessionLessTheirSecrets(t *testing.T) {
	eachWay(t, func(t *testing.T, w *harness.World) {
		w.Sh(`s 'cat deps/lib/inner/f; test ! -e deps/added'`)
		w.Sh(`sed -i s/deep/saved/ deps/lib/inner/f; mkdir deps/added; echo added >deps/added/f; echo hush | tee deps/added/.env deps/lib/own; chmod 600 deps/lib/own`)
		harness.Equal(t, w.Sh(`s 'cat deps/lib/inner/f deps/added/f; grep -rs hush . /.qubicle/users /.qubicle/own /proc/1/root/ || true'`), "saved\nadded\n")
		harness.Equal(t, w.Sh("s 'grep ^Cap /proc/self/status' | cut -f2 | uniq"), "0000000000000000\n")
	})
}

func TestAFileThatIsPrivateForAMomentIsNotLost(t *testing.T) {
	eachWay(t, func(t *testing.T, w *harness.World) {
		harness.Equal(t, w.Sh(`s true; (umask 077; echo mine | tee dist/app >deps/dep); s 'test ! -e deps/dep' 2>&1; chmod 644 dist/app deps/dep
			s 'cat deps/dep' 2>&1; cat dist/app; qubicle stop dev; x 'cat deps/dep'`), "mine\nmine\nmine\n")
	})
}

func TestChangesInIgnoredFoldersOutliveAKill(t *testing.T) {
	eachWay(t, func(t *testing.T, w *harness.World) {
		p := w.Start(`s 'touch .git/index.lock; echo built >dist/app; echo dep >deps/dep; echo ready; sleep 600'`) // nothing arrives while git is at work
		p.Prints("ready")
		harness.Contains(t, w.Sh(`sleep 0.5; qubicle diff $(qubicle exec --review)`), "+dep")
		all := harness.Descendants(w.Holder())
		harness.Must(t, syscall.Kill(w.Holder(), syscall.SIGKILL))
		harness.AllGone(t, all)
		harness.Equal(t, w.Sh(`x 'cat deps/dep'; qubicle apply --accept-risky; cat dist/app`), "dep\nbuilt\n")
	})
}

func TestAFolderThatTheUserInstallsAnewLosesItsPrivateChanges(t *testing.T) {
	w := newWorld(t)
	const install = "mkdir -p deps/many; touch deps/many/{1..1001}; "
	w.Sh("echo deps >.gitignore; " + install)
	// The new folder is likely to get the number of a deleted one, and cannot get that of a moved one.
	for _, remove := range []string{"rm -r deps; ", "mv deps ../old; "} {
		harness.Equal(t, w.Sh(`x 'touch deps/own'; `+remove+install+`x 'ls deps'`), "many\n")
	}
}

func TestAnInnerRepositoryHidesWhatAnOuterOneIgnores(t *testing.T) {
	w := newWorld(t)
	w.Sh(`printf '.env\n*.log\nclones\n' >.gitignore; git add .; git commit -qm two
		git init -q in; git init -q in/most; git init -q in/clones; echo '*.tmp' >in/.gitignore
		touch in/{.env,new,tracked.log} in/most/{.env,a.tmp,new} in/clones/f; git -C in add tracked.log`)
	const look, want = `'find in -name .git -prune -o -name clones -prune -o -type f -print | sort | xargs'`, "in/.gitignore in/most/new in/new in/tracked.log\n"
	harness.Equal(t, w.Sh("x "+look+"; s "+look+"; qubicle run -- sh -c "+look+"; qubicle run -- test ! -e in/clones"), want+want+want)
}

func TestTheIgnoreRulesAroundASubmodule(t *testing.T) {
	w := newWorld(t)
	w.Sh(`git init -q ~/lib; cd ~/lib; mkdir build; echo x >build/x; echo '*.key' >.gitignore; git add .; git commit -qm one; cd ~/../project
		printf '.env\nbuild\n' >.gitignore; git -c protocol.file.allow=always submodule -q add ~/lib lib; git add .; git commit -qm two; touch lib/.env`)
	w.Start("qubicle run --apply -- sh -c 'echo build >.gitignore'").Exits(126, "may stop ignoring", "lib/.env")
	w.Start("qubicle run --apply -- sh -c 'echo !.env >>lib/.gitignore'").Exits(126, "may stop ignoring", "lib/.env")
	w.Sh("mv lib/.env lib/a.key")
	w.Start("qubicle run --apply -- rm lib/.gitignore").Exits(126, "may stop ignoring", "lib/a.key")
	harness.Equal(t, w.Sh("qubicle run --apply -- git -C lib mv build/x build/y; ls lib/build"), "y\n")
}

func TestFoldersOfInnerRepositoriesAreBorrowed(t *testing.T) {
	w := newWorld(t)
	w.Sh(`echo node_modules >.gitignore; git init -q a; git init -q b; echo .venv >b/.gitignore
		mkdir -p {a,a/new,b,only}/node_modules/x b/.venv; touch {a,a/new,b,only}/node_modules/x/{1..600} b/.venv/pyvenv.cfg`)
	p := w.Start("qubicle run -- sh -c 'find . -name 600 -o -name pyvenv.cfg | wc -l'")
	p.Exits(0, "borrowing a/new/node_modules, a/node_modules, b/.venv, b/node_modules, only/node_modules;")
	harness.Equal(t, p.Stdout.String(), "5\n")
}
