package live

import (
	"testing"

	"qubicle/test/harness"
)

func TestCopyInAndOut(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		startIdle(w)
		w.Sh(`mkdir -p ../in/{empty,sub}; head -c 3000000 /dev/urandom >../in/sub/$'caf\xe9 1'; echo x >../in/tool; chmod +x ../in/tool
			qubicle cp ../in r:/tmp; qubicle cp r:/tmp/in ../out; diff -r ../in ../out; test -x ../out/tool -a -d ../out/empty`)
		harness.Equal(t, w.Sh(`qubicle cp g r:renamed; qubicle cp g :new/; qubicle cp g 'r:~/'; qubicle shell -- sh -c 'cat renamed new/g ~/g'`), "g\ng\ng\n")
		harness.Equal(t, w.Sh(`qubicle shell -- chmod 6777 renamed; umask 022; qubicle cp r:renamed ./a:b; stat -c %a a:b`), "755\n")
		w.Start("qubicle cp g r:/usr/g").Exits(1, "outside the run's workspace, home folder and /tmp")
		w.Start("qubicle cp r:absent x").Exits(1, "no such file")
		w.Start("qubicle cp absent r:").Exits(1, "no such file")
		w.Start("qubicle cp f g").Exits(2, "one of the two must be RUN:PATH")
	})
}

func TestWhatComesOutIsHostile(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure("[profile.default]\nmax_files = 100\nmax_size = \"1MiB\"\n")
	w.Write("home/secret", "secret")
	startIdle(w)
	w.Sh("mkdir folder; ln -s ../nowhere dangling")
	before := w.Fingerprint("project", false)
	for _, c := range []struct{ make, destination, said string }{
		{"touch d", "g", "neither overwrites nor merges"},
		{"mkdir d", "folder", "neither overwrites nor merges"},
		{"touch d", "dangling", "neither overwrites nor merges"},
		{"touch d", ".envrc", "held name"},
		{"touch d", ".git/hooks/pre-commit", "part of a git repository"},
		{"touch d", "absent/x", "there is no folder absent"},
		{"mkdir d; touch d/tasks.json", ".vscode", "held name"},
		{"mkdir d; touch d/a d/.envrc", "x", ".envrc is a held name"},
		{"git init -q d", "x", ".git is a git repository"},
		{"mkdir d; echo 'gitdir: /x' >d/.GIT", "x", ".GIT is a git repository"},
		{"git init -q --bare --template= d", "x", "bare git repository"},
		{"mkdir d; ln -s /etc/passwd d/l", "x", "l is a link or a special file"},
		{"mkdir d; mkfifo d/p", "x", "p is a link or a special file"},
		{"mkfifo d", "x", "is a link or a special file"},
		{`mkdir d; touch "d/$(printf '\033[2J')"`, "x", "control character"},
		{"truncate -s 1T d", "x", "over the limit of 1 MiB"},
		{"mkdir d; cd d; seq 101 | xargs touch", "x", "more than 100 files"},
		{"ln -s " + w.Path("home/secret") + " d", "x", "no such file"},
	} {
		w.Sh(`qubicle shell -- sh -ec "cd /tmp; rm -rf d; $1"`, c.make)
		w.Start(`qubicle cp r:/tmp/d "$1"`, c.destination).Exits(1, c.said)
		w.HasOnly(".git dangling f folder g")
	}
	harness.Equal(t, w.Fingerprint("project", false), before)
}

func TestALinkInTheRunDoesNotRedirectACopyToTheHost(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Sh("mkdir ../victim ../d; echo mine >../victim/g; cp g ../d; qubicle shell -- ln -s $1 d", w.Path("victim"))
	harness.Equal(t, w.Sh("qubicle cp ../d r:; qubicle shell -- cat d/g"), "g\n") // the link leads to the run's own /tmp
	w.Sh("qubicle shell -- sh -c 'rm d; mkdir d; ln -s $0/g d/g' $1", w.Path("victim"))
	w.Start("qubicle cp ../d r:").Exits(1, "escapes")
	harness.Equal(t, w.Sh("cat ../victim/*"), "mine\n")
}

func TestACopyThatWouldMissAFileLeavesNothing(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	for _, spoil := range []string{"touch d/b; chmod 0 d/b", "mkdir -m 0 d/b"} {
		script := "rm -rf d; mkdir d; seq 99999 >d/a; touch d/c; " + spoil
		w.Sh(`qubicle shell -- sh -ec "cd /tmp; $1"; cd ..; sh -ec "$1"`, script)
		w.Start("qubicle cp r:/tmp/d out").Exits(1, "/tmp/d/b cannot be read")
		w.HasOnly(".git f g")
		w.Start("qubicle cp ../d r:in").Exits(1, "d/b")
		harness.Equal(t, w.Sh("qubicle shell -- ls"), "f\ng\n")
	}
}

func TestCopyingOutHoldsThePlacesThatApplyHolds(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Sh(`mkdir -p .claude/commands tools/hooks scripts shared half/{objects,refs} ~/.claude/commands
		git config core.hooksPath tools/hooks; echo 'scripts/lint.sh; sh more/x' >tools/hooks/pre-commit
		ln -s .claude/commands commands; mkdir sub; ln -s ../shared sub/.vscode; git init -q ../other; echo '. env' >../other/.envrc
		qubicle shell -- sh -c 'mkdir /tmp/d; touch /tmp/d/x'`)
	before := w.Fingerprint("project", false)
	for destination, said := range map[string]string{
		".claude/commands/x.md":              "agents take settings",
		"commands/x.md":                      "agents take settings",
		w.Path("home/.claude/commands/x.md"): "agents take settings",
		"shared/tasks.json":                  "editors run tasks",
		"tools/hooks/pre-push":               "git hooks run it",
		"scripts/lint.sh":                    "tools/hooks/pre-commit may run or load it",
		"../other/env":                       ".envrc may run or load it",
		"half/HEAD":                          "part of a git repository",
	} {
		w.Start(`qubicle cp r:g "$1"`, destination).Exits(1, said)
	}
	w.Start("qubicle cp r:/tmp/d more").Exits(1, "more/x is a held name")
	harness.Equal(t, w.Fingerprint("project", false), before)
	w.Sh("qubicle cp r:g scripts/notes; qubicle cp r:/tmp/d tools/report")
}

func TestCopyingOutAmongIgnoredPathsAndThroughALinkedHome(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`printf '.env*\n.venv\ndist\n' >.gitignore; touch f; git init -q; mkdir -p .venv/lib dist; touch .venv/pyvenv.cfg; ln -s home ../link`)
	w.Env = append(w.Env, "HOME="+w.Path("link"))
	w.Sh("qubicle run -d -- sleep 600; qubicle cp :f dist/f; qubicle cp :f ~/f")
	w.Start("qubicle cp :f .venv/lib/x.pth").Exits(1, "programs load their dependencies from there")
	w.Start("qubicle cp :f .env.local").Exits(1, "programs take their variables from it")
}
