package environment

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// withManyFiles makes a project that is large enough for its workspace to be reused.
func withManyFiles(w *harness.World) {
	w.Sh(`echo node_modules >.gitignore; mkdir -p a/b c node_modules/p
		for i in $(seq 100); do for d in a/b c node_modules/p; do printf "%5000s\n" $i >$d/$i; done; done; ln -s b/1 a/link` + commit + `sleep 2.1`)
}

// describe prints all that a command could see of the workspace's files.
const describe = `python3 -c '
import os, stat
for top, folders, files in os.walk("."):
    folders[:] = sorted(set(folders) - {".git"})
    for name in [top] + [top + "/" + f for f in sorted(files)]:
        s = os.lstat(name)
        content = (open(name).read().strip(), s.st_size, s.st_nlink) if stat.S_ISREG(s.st_mode) else os.path.islink(name) and os.readlink(name)
        print(name, oct(s.st_mode), os.listxattr(name, follow_symlinks=False), repr(content))
'; git status --short; git stash list; git config core.hooksPath; ls .git/hooks 2>/dev/null; true`

func TestAnUntouchedFileIsReused(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	const births = `qubicle run "$@" -- stat -c '%i %w' c/1 node_modules/p/1`
	first := w.Sh(births)
	harness.Equal(t, w.Sh(births), first)
	w.Configure("[profile.other]\n")
	harness.Equal(t, w.Sh(births, "--profile=other") == first, false)
	w.Start("qubicle drop --caches").Exits(0, "2 reusable workspaces")
	harness.Equal(t, w.Sh(births) == first, false)
}

func TestNoRunLeavesAnythingForTheNext(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	fresh := w.Sh(`qubicle run -- sh -c "$1"`, describe)
	const python = `python3 -c 'import os, mmap; `
	for _, attack := range []string{
		`for f in c/1 node_modules/p/1; do touch -r $f /tmp/time; echo X >$f; touch -r /tmp/time $f; done`,
		python + `f = open("c/2", "r+b"); mmap.mmap(f.fileno(), 0)[0] = 88'`,
		python + `[os.setxattr(p, "user.note", b"x") for p in ("c/3", "a/b", ".", "node_modules/p")]'`,
		`chmod 0 c/4 a/b; chmod +x node_modules/p/4; chmod 777 c`,
		`ln c/5 /tmp/link || true; ln c/6 c/extra; mv c/7 t; mv c/8 c/7; mv t c/8`,
		`mv a/b t; mv c a/b; mv t c`,
		`mv a t; ln -s t a; mv node_modules u; ln -s /etc node_modules`,
		`echo x >node_modules/p/new; mkdir c/empty; mkfifo a/pipe; ln -sf /etc/passwd a/link`,
		`git config core.hooksPath x; mkdir -p .git/hooks; touch .git/hooks/pre-commit; echo x >c/9; git stash -q`,
		`(while :; do echo x >>c/10; done) >/dev/null 2>&1 &`,
		`rm -rf ./* .git`,
	} {
		w.Start(`qubicle run -- sh -ec "$1"`, attack).Exits(0)
		if got := w.Sh(`qubicle run -- sh -c "$1"`, describe); got != fresh {
			t.Fatalf("after %s:\n%s", attack, w.Sh(`diff <(echo "$1") <(echo "$2") || true`, fresh, got))
		}
	}
}

// The kernel does not move a change time when these calls swap the content of two files.
func TestContentCannotBeSwappedUnseen(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	for _, request := range []string{"0xC028660F", "0xC0C0586D"} {
		w.Start(`qubicle run -- python3 -c "import fcntl; fcntl.ioctl(open('f', 'w'), $1, bytes(192))"`, request).Exits(1, "Operation not permitted")
	}
}

func TestAReusedWorkspaceFollowsTheProject(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	random := rand.New(rand.NewPCG(1, 2))
	change := func() (script string) {
		for range 4 {
			name := fmt.Sprintf("%s/%d", []string{"a/b", "c", "node_modules/p"}[random.IntN(3)], 1+random.IntN(3))
			script += fmt.Sprintf([]string{
				"echo more >>%s", "rm -r %s", "chmod +x %s", "rm -rf %[1]s; ln -s 50 %[1]s", "rm -rf %[1]s; mkdir %[1]s; echo in >%[1]s/f",
				"rm -rf %[1]s; echo 7 >%[1]s; touch -d 2020-01-01 %[1]s",
			}[random.IntN(6)], name) + " || true\n"
		}
		return script
	}
	for range 8 {
		agent, user := change(), change()
		w.Sh(`qubicle run -- sh -c "$1"; sh -c "$2"`, agent, user)
		reused := w.Sh(`qubicle run -- sh -c "$1"`, describe)
		if fresh := w.Sh(`mkdir -p ../other; XDG_CACHE_HOME=$(mktemp -d -p $PWD/../other) qubicle run -- sh -c "$1"`, describe); reused != fresh {
			t.Fatalf("the agent:\n%sthe user:\n%s%s", agent, user, w.Sh(`diff <(echo "$1") <(echo "$2") || true`, fresh, reused))
		}
	}
}

func TestAChangeThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	const change = `touch -r $0 /tmp/$$; printf X 1<>$0; touch -r /tmp/$$ $0; rm /tmp/$$`
	w.Sh(`qubicle run -- true; test -s ~/.cache/qubicle/hashes/*; qubicle run -- true; sh -c "$1" c/1`, strings.ReplaceAll(change, "/tmp/", "$TMPDIR/"))
	harness.Equal(t, w.Sh(`qubicle run -- sh -c "head -c1 c/1; $1" c/2; qubicle diff | grep ^diff`, change), "Xdiff --git a/c/2 b/c/2\n")
}
