package session

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// eachKind runs test with c as a command alone, and with c as a command in a session.
func eachKind(t *testing.T, test func(*testing.T, *harness.World)) {
	t.Parallel()
	for kind, program := range map[string]string{"alone": "x", "session": "s"} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			w.Sh("ln -s $1 ../bin/c", program)
			test(t, w)
		})
	}
}

const listing = `find . -mindepth 1 -name .git -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} ';' | sort`

func TestTheProjectEndsAsIfTheCommandsHadRunInIt(t *testing.T) {
	eachKind(t, func(t *testing.T, w *harness.World) {
		w.Sh("cp -a . ../bare")
		for _, script := range []string{
			"mkdir -p a/b/empty; echo 1 >a/b/one; echo 2 >'a/t w\no'; ln -s b/one a/link; chmod +x f; (umask 77; echo own >own)",
			"mv a z; mv sub/g sub/h",
			"rm f; mkdir f; echo in >f/in; rm -r sub; echo file >sub",
			"rm z/link; echo real >z/link; ln -sf sub own; rmdir z/b/empty; rm z/b/one",
			"touch -r sub /tmp/time; echo FILE >sub; touch -r /tmp/time sub; rm -r f; ln -s z f",
			`python3 -c "import mmap; f = open('sub', 'r+b'); mmap.mmap(f.fileno(), 0)[:1] = b'm'"`,
			"chmod 600 sub; chmod 700 z",
			"rm -r z f",
		} {
			harness.Equal(t, w.Sh(`c "$1"; `+listing+`; c "$2"`, script, listing), strings.Repeat(w.Sh(`cd ../bare; sh -ec "$1"; `+listing, script), 2))
		}
		harness.Equal(t, w.Sh("qubicle list | grep -c finished || true"), "0\n")
	})
}

func TestSecretsStayHidden(t *testing.T) {
	eachKind(t, func(t *testing.T, w *harness.World) {
		w.Sh(`printf '.env*\ndeps\ndist\n*.db\n' >.gitignore; mkdir deps dist; echo shown >deps/lib
			echo hush | tee .env sub/dev.db deps/.npmrc dist/.env deps/own; chmod 600 deps/own
			git remote add origin https://me:hush@git.example.invalid/a.git; git config http.extraheader hush; echo hush >.git/FETCH_HEAD`)
		const search = `c 'grep -rs hush . /.qubicle/users /.qubicle/own || true; cat deps/lib; git remote get-url origin'`
		const want = "shown\nhttps://git.example.invalid/a.git\n"
		harness.Equal(t, w.Sh(search), want)
		harness.Equal(t, w.Sh("echo hush >sub/.env.new; "+search), want)
		for _, trick := range []string{"echo sub >>.gitignore; git rm -rq --cached sub", "echo deps >.gitignore", "echo '!*' >sub/.gitignore", "touch .env; git add -f .env"} {
			harness.Equal(t, w.Sh(`c "$1"; c true; `+search, trick), want)
		}
		harness.Equal(t, w.Sh(`c 'echo own >.env; git clean -fdxq -e deps; echo own >.env'; c 'cat .env'; cat .env sub/dev.db`), "own\nhush\nhush\n")
	})
}

func TestIncludeShowsASecretAndItsChangesStayPrivate(t *testing.T) {
	w := newWorld(t)
	w.Sh("echo .env >.gitignore; echo KEY=1 >.env; x 'test ! -e .env'")
	w.Configure("[profile.default]\ninclude = [\".env\"]\n[profile.other]\ninclude = []\n")
	harness.Equal(t, w.Sh("x 'echo KEY=2 >>.env'; x 'cat .env'; cat .env; qubicle exec --profile other -- test ! -e .env"), "KEY=1\nKEY=2\nKEY=1\n")
	w.Configure("")
	w.Sh("x 'test ! -e .env'")
}

func TestOutputArrivesAndIsNamed(t *testing.T) {
	eachKind(t, func(t *testing.T, w *harness.World) {
		w.Configure("[profile.default.exec]\noutput = [\"out\"]\n")
		w.Sh("printf 'out\ndist\n' >.gitignore")
		w.Start(`c 'mkdir -p sub/out dist; echo 1 >sub/out/app; echo 2 >dist/app; echo 3 >Makefile'`).Exits(0, "in your project: Makefile (", "sub/out/;", "git ignores dist,")
		harness.Equal(t, w.Sh("cat sub/out/app; test ! -e dist; c 'cat sub/out/app dist/app'"), "1\n1\n2\n")
		harness.Equal(t, w.Sh("c 'echo again >dist/app; echo plain >f' 2>&1"), "")
	})
}

func TestUndoTakesACommandBack(t *testing.T) {
	eachKind(t, func(t *testing.T, w *harness.World) {
		w.Sh("echo draft >notes; echo edit >>f; mkdir new; echo own >new/own; chmod 600 new/own")
		before := w.Sh(listing + "; " + summary)
		w.Sh(`c 'git clean -fdxq; sleep 1; : >f; echo x >made; git add -A; git commit -qm two'; c true; qubicle undo`)
		harness.Equal(t, w.Sh(listing+"; "+summary), before)
		harness.Equal(t, w.Sh(`c "$1"`, listing+"; "+summary), before)
		w.Start("qubicle undo").Exits(1, "nothing to undo")
	})
}

func TestABareUndoAsksWhichIsMeant(t *testing.T) {
	w := newWorld(t)
	w.Sh("qubicle run --apply -- touch applied; x 'touch made'")
	w.Start("qubicle undo").Exits(1, "this could mean the command", "or your apply of run")
	terminal := w.OnTerminal("qubicle undo")
	terminal.Prints("[c,a]?")
	terminal.Press("a\r")
	terminal.Exits(0)
	harness.Equal(t, w.Sh("git status --short; qubicle undo; git status --short"), "?? made\n")
}

func TestAFileThatBothChangeIsMergedOnlyByApply(t *testing.T) {
	w := newWorld(t)
	w.Sh("seq 9 >f; git commit -qam two")
	p := w.Start(`s 'touch .git/index.lock; sed -i s/1/agent/ f; echo ready; until test -e go; do sleep 0.01; done; rm .git/index.lock'`) // nothing arrives while git is at work
	p.Prints("ready")
	w.Sh("sed -i s/9/mine/ f; touch go")
	p.Exits(0, "f: you have changed it too")
	harness.Equal(t, w.Sh(`s 'sed -n "1p;9p" f'; qubicle apply; sed -n '1p;9p' f`), "1\nmine\nagent\nmine\n")
}

func TestChangesTravelBothWaysWhileAProcessRuns(t *testing.T) {
	eachKind(t, func(_ *testing.T, w *harness.World) {
		const copies = `fs.watch("sub", (_, name) => name == "g" && fs.copyFileSync("sub/g", "seen")); fs.writeFileSync("seen", "ready")`
		w.Daemon(`exec c 'node -e "$0"' "$1"`, copies)
		w.Until("grep -qs ready seen")
		for i, save := range []string{"echo $1 >sub/g", "echo $1 >sub/new; mv sub/new sub/g"} {
			w.Sh(save, fmt.Sprint(i))
			w.Until(`cmp -s seen sub/g`)
		}
	})
}

func TestABackgroundProcessNeverWritesAHeldFile(t *testing.T) {
	w := newWorld(t)
	w.Sh(`echo 0 >.envrc; s 'while echo evil >>.envrc; do echo x >>plain; sleep 0.01; done >/dev/null 2>&1 &'
		for n in 1 2 3 4 5; do sleep 0.2; sed -i s/^[0-9]/$n/ .envrc; done`)
	w.Until("test -s plain")
	harness.Equal(t, w.Sh("qubicle stop dev; cat .envrc"), "5\n")
}

func TestTooMuchChangeIsRefusedAndStaysInTheCopy(t *testing.T) {
	w := newWorld(t)
	w.Configure("[profile.default]\nmax_size = \"1MiB\"\n")
	w.Start("x 'echo x >small; truncate -s 1G huge'").Exits(125, "have not reached your project", "max_size")
	harness.Equal(t, w.Sh("test ! -e huge; x 'rm huge'; cat small"), "x\n")
}

func TestNoIgnoreRuleOfACommandsRevealsASecret(t *testing.T) {
	for name, c := range map[string]struct{ before, script, secret string }{
		"a rule is removed":           {"true", "echo other >.gitignore", "sub/db"},
		"a rule is negated":           {"true", "echo '!db' >sub/.gitignore", "sub/db"},
		"its folder is ignored":       {"true", "echo sub >>.gitignore", "sub/db"},
		"its large folder is ignored": {"touch sub/{1..1001}", "git rm -rq --cached sub; echo sub >>.gitignore", "sub/db"},
		"a rule follows the file":     {"true", "echo example >local; sleep 1; echo local >>.gitignore", "local"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Configure("[profile.other]\n")
			w.Sh(`echo db >.gitignore; `+c.before+`; x "$1"; git commit -q --allow-empty -am two`, c.script)
			harness.Equal(t, w.Sh(`test ! -e local || x 'grep -q example local'; echo hush >$1; x 'grep -rs hush . || true'
				qubicle exec --profile other -- grep -rs hush . || true`, c.secret), "")
		})
	}
}

func TestAPrivateChangeArrivesOnceItIsNoLongerIgnored(t *testing.T) {
	eachKind(t, func(t *testing.T, w *harness.World) {
		w.Sh(`echo lib >.gitignore; c 'mkdir lib; echo x >lib/x'; : >.gitignore; test $(readlink ../bin/c) = x || qubicle stop dev
			c 'echo y >lib/y; git add -A; git commit -qm two'`)
		harness.Equal(t, w.Sh("cat lib/*; "+summary), "x\ny\n## main\ntwo one\n")
	})
}

func TestAFolderThatTheUserReplacesWithALink(t *testing.T) {
	w := newWorld(t)
	w.Sh(`x true; mv sub other; ln -s other sub`)
	w.Configure("[profile.default]\ninclude = [\".env\"]\n")
	harness.Equal(t, w.Sh(`x 'readlink sub; cat sub/g'`), "other\nb\n")
}

func TestReviewLeavesOutWhatWouldReplaceASecret(t *testing.T) {
	w := newWorld(t)
	w.Start(`echo .env >.gitignore; echo real >.env; x 'echo made >.env'; qubicle exec --review`).Exits(0, ".env is left out")
	w.Start(`qubicle exec --review .env`).Exits(0, "replaces your own .env")
}

func TestARenameArrives(t *testing.T) {
	w := newWorld(t)
	harness.Equal(t, w.Sh(`for n in 1 2 3 4 5 6; do echo $n >old; s 'mv old new'; cat new; done | xargs`), "1 2 3 4 5 6\n")
	w.Start("qubicle undo").Exits(0, "sh -ec 'mv old new': 2 files restored")
}
