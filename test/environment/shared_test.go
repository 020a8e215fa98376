package environment

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// withManyFiles makes a project that is large enough for its runs to share a checkout.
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

func TestRunsShareACheckout(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	const births = `qubicle run "$@" -- stat -c '%i %w' c/1 node_modules/p/1`
	first := w.Sh(births)
	harness.Equal(t, w.Sh(births), first)
	w.Sh("echo more | tee -a c/2 >>node_modules/p/2")
	harness.Equal(t, w.Sh(births), first)
	harness.Equal(t, w.Sh(births, "--layer=container"), first)
	w.Configure("[profile.other]\n")
	harness.Equal(t, w.Sh(births, "--profile=other") == first, false)
	w.Start("qubicle drop --caches").Exits(0, "2 shared checkouts")
	harness.Equal(t, w.Sh(births) == first, false)
}

func TestBorrowedFoldersHaveTheUsersTimes(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	const times = `stat -c '%n %y' node_modules node_modules/p`
	for _, edit := range []string{"true", "touch node_modules", "echo more >>node_modules/p/1", "rm node_modules/p/2; touch -d 2020-01-01 node_modules/p"} {
		harness.Equal(t, w.Sh(edit+`; qubicle run -- sh -c "$1"`, times), w.Sh(times))
	}
}

func TestACheckoutThatHasLostFilesIsNotUsed(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Sh("qubicle run -- true")
	for _, lost := range []string{"c/7", "node_modules", "node_modules/p/7", "a"} {
		w.Sh(`find ~ -path "*/checkouts/*/files/$1" -prune -exec rm -r {} + -print | grep -q .`, lost)
		w.Sh(`qubicle run -- ls $1`, lost)
	}
}

func TestTheCheckoutThatWasUsedLastStays(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Sh(`for b in A B C; do git checkout -qb $b; for f in c/* a/b/*; do echo $b >>$f; done; echo $b >.gitattributes; git add .; git commit -qm $b; done`)
	birth := func(branch string) string {
		return w.Sh("git checkout -q $1; touch -d 2020-01-01 c/* a/b/*; qubicle run -- stat -c %w node_modules/p/1", branch)
	}
	a, b, _ := birth("A"), birth("B"), birth("C")
	harness.Equal(t, birth("B"), b)
	harness.Equal(t, birth("A") == a, false)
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

func TestAnOverlayIsLikeACopy(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Configure("[profile.copy]\nnested = true\n") // which gets no overlay
	w.Sh("qubicle run -- true")
	random := rand.New(rand.NewPCG(1, 2))
	change := func() (script string) {
		for range 4 {
			name := fmt.Sprintf("%s/%d", []string{"a/b", "c", "node_modules/p"}[random.IntN(3)], 1+random.IntN(3))
			script += fmt.Sprintf([]string{
				"echo more >>%s", "rm -r %s", "chmod +x %s", "rm -rf %[1]s; ln -s 50 %[1]s", "rm -rf %[1]s; mkdir %[1]s; echo in >%[1]s/f",
				"rm -rf %[1]s; echo 7 >%[1]s; touch -d 2020-01-01 %[1]s", "touch -d 2021-01-01 %s", "echo ${PWD:+%s} >>.gitignore", "git add -f %s",
				"d=$(dirname %s); mv $d t; mkdir $d; mv t/[1-3]* $d; rm -r t", "git init -q %s.d; touch %[1]s.d/f",
			}[random.IntN(11)], name) + " || true\n"
		}
		return script
	}
	for range 8 {
		agent, user := change(), change()
		if random.IntN(2) == 0 { // which the base lacks
			agent, user = agent+"rm -rf c/added d\n", user+"mkdir -p d; date +%N | tee d/added >c/added\n"
		}
		w.Sh(`sh -c "$1"; touch c/50`, user)
		const both = `qubicle run --name r "${@:3}" -- sh -c "git diff-files --name-only c/50; $1; find c/[1-3] ! -type d -printf '%p %T@ '; find node_modules -type d -printf '%p %T@\n' | sort; $2" 2>/dev/null; qubicle show r --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["left_out"])'; qubicle diff r`
		if overlay, copied := w.Sh(both, describe, agent), w.Sh(both, describe, agent, "--profile=copy"); overlay != copied {
			t.Fatalf("the user:\n%sthe agent:\n%s%s", user, agent, w.Sh(`diff <(echo "$1") <(echo "$2") || true`, copied, overlay))
		}
	}
}

func TestALiveRunOnASharedCheckout(t *testing.T) {
	t.Parallel()
	for _, layer := range []string{"sandbox", "container"} {
		w := harness.NewWorld(t)
		withManyFiles(w)
		in := func(script string) string { return w.Sh(`qubicle shell live -- sh -ec "$1"`, script) }
		w.Sh(`qubicle run --layer $1 -d --name live -- sleep 600`, layer)
		harness.Equal(t, in("stat -fc %T .; git status -s"), "overlayfs\n")
		harness.Equal(t, in(`git mv a/b a/moved; mv node_modules/p node_modules/q; ln c/1 linked; echo both >linked; cat c/1; git commit -qm moved
			python3 -c 'import os; os.rename(os.getcwd(), "/tmp/away")' 2>&1 | grep -c Error; ls -A /.qubicle/own /.qubicle/lower | wc -w`), "both\n1\n2\n")

		// Neither the user's edits nor the end of the cache reach it.
		w.Sh(`for f in c/* node_modules/p/*; do echo later >>$f; done; qubicle run -- true; git checkout -q .; qubicle drop --caches; rm -rf ~/.cache`)
		harness.Equal(t, in("grep -rl later c node_modules || true; ls c | wc -l"), "100\n")

		w.Sh(`echo users >c/2; rm c/3; git commit -qam users; qubicle sync live; echo copied >../file; qubicle cp ../file live:c/new`)
		harness.Equal(t, in("cat c/2 c/new; test ! -e c/3"), "users\ncopied\n")
		w.Sh("qubicle stop live; qubicle resume live --name next -- sh -c 'rm c/4; test -e a/moved/1'; qubicle apply next")
		harness.Equal(t, w.Sh("git add -A; git status -s | grep -v '^R.*a/b/.* -> a/moved/'"), "M  c/1\nD  c/4\nA  c/new\nA  linked\n")
	}
}

func TestAGuestCannotChangeWhatRunsShare(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	const sums = `cd ~/.local/state/qubicle; find shelf runs/*/sent -type f -size +0 -printf '%m ' -exec sha1sum {} \; | sort`
	w.Sh("qubicle run -- true")
	before := w.Sh(sums)
	w.Sh(`qubicle run --name bad -- sh -c 'chmod -R u+w .; for f in $(find . -type f); do echo x >>$f; done'; qubicle drop bad`)
	harness.Equal(t, w.Sh(sums), before)
}

func TestAChangeThatKeepsSizeAndTimeIsSeen(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	const change = `touch -r $0 /tmp/$$; printf X 1<>$0; touch -r /tmp/$$ $0; rm /tmp/$$`
	w.Sh(`qubicle run -- true; test -s ~/.cache/qubicle/hashes/*; qubicle run -- true; sh -c "$1" c/1; sh -c "$1" node_modules/p/1`, strings.ReplaceAll(change, "/tmp/", "$TMPDIR/"))
	harness.Equal(t, w.Sh(`qubicle run -- sh -c "head -qc1 c/1 node_modules/p/1; $1" c/2; qubicle diff | grep ^diff`, change), "XXdiff --git a/c/2 b/c/2\n")
}

func TestShowGivesTheBytesThatWereSent(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		shown := w.Sh(`head -c 3M /dev/urandom >data; qubicle run $L -- true; qubicle show | sed -n 's/^sent *//p'`)
		harness.Equal(t, strings.HasPrefix(shown, "3") && strings.HasSuffix(shown, "MiB\n"), strings.HasSuffix(t.Name(), "qubes"))
	})
}

func TestRenamingAFolderOfTheCheckout(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	for _, c := range [][2]string{
		{`(i=0; while echo x >>c/1 && echo x >c/new$i; do i=$((i+1)); done; echo $i >/tmp/made) 2>/dev/null & sleep .1; mv c d; wait
			test $(ls d | grep -c new) = $(cat /tmp/made); test $(grep -c x d/1) -ge $(cat /tmp/made); ls d | grep -vc new; ls -A`, "100 .git .gitignore a d node_modules"},
		{`cd c; python3 -c 'import os; os.rename("../c", "../a")' 2>&1 | grep -o 'not empty'; ls | wc -l; ls -A ..`, "not empty 100 .git .gitignore a c node_modules"},
		{`python3 -c 'import ctypes; print(ctypes.CDLL(None).renameat2(-100, b"a", -100, b"c", 2))'; ls c; ls a | wc -l`, "0 b link 100"},
		{`touch -d 2001-01-01 a/b; chmod 550 a/b; mv a d; stat -c '%a %.10y' d/b`, "550 2001-01-01"},
		{`chmod 555 a; mv a/b a/c 2>&1 | grep -o denied`, "denied"},
		{`chmod 555 c; mv c a 2>&1 | grep -o denied; mv c d; ls`, "denied a d node_modules"},
		{`python3 -c 'if 1:
			import os, threading
			threading.Thread(target=os.rename, args=("c", "d")).start()
			while not any(name.startswith(".qubicle-") and os.listdir(name) or name == "d" for name in os.listdir()): pass
			try:
				for name in os.listdir("c"): os.remove("c/" + name); print("d/" + name)
			except OSError: pass' >/tmp/deleted || true; ls -d $(cat /tmp/deleted) d 2>/dev/null || true`, "d"},
	} {
		harness.Equal(t, strings.Join(strings.Fields(w.Sh(`qubicle run -- sh -ec "$1"`, c[0])), " "), c[1])
	}
	w.Start(`qubicle run -- python3 -c 'import os, signal; signal.setitimer(0, .003); os.rename("c", "d"); signal.pause()'`).Exits(142)
	harness.Equal(t, strings.Contains(w.Sh("qubicle show"), ".qubicle-"), false)
}

func TestAShellStartsInAFolderThatWasRenamedAndIsBack(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	harness.Equal(t, w.Sh(`cd a/b; qubicle run -d --name r -- sleep 600 >/dev/null; qubicle shell r -- sh -ec 'cd ..; mv b d; mv d b'; qubicle shell r -- ls 7
		qubicle shell r -- rm -r ../b; qubicle shell r -- ls; qubicle stop r`), "7\nlink\n")
}

func TestACheckpointHasAllOfAFolderThatIsBeingRenamed(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("mkdir e; seq 600 | split -l 1 - e/")
	withManyFiles(w)
	w.Configure("[profile.copy]\nnested = true\n")
	for _, profile := range []string{"default", "copy"} {
		w.Sh(`for delay in 0 01 02 03 05 08; do
			qubicle run -d --name r --profile $1 -- sleep 600 >/dev/null; qubicle shell r -- touch e/new
			qubicle shell r -- sh -c "sleep 0.$delay; mv e moved" & qubicle diff r >~/patch; wait; qubicle stop r
			test "$(grep -c qubicle- ~/patch)" = 0; grep -q '/new$' ~/patch
			test "$(grep -c '^deleted file' ~/patch)" = 0
		done`, profile)
	}
}

func TestACheckpointRemovesNothingThatKeepsMoving(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Configure("[profile.copy]\nnested = true\n")
	for _, profile := range []string{"default", "copy"} {
		harness.Equal(t, w.Sh(`qubicle run -d --name r --profile $1 -- sh -c 'until test -e /tmp/end; do mv a/b a/c; mv a/c a/b; done; rm -r a/b; sleep 600' >/dev/null
			removed() { qubicle diff r | grep -c '^deleted file' || true; }
			for i in 1 2 3 4 5; do removed; done
			qubicle shell r -- sh -c 'touch /tmp/end; while ls -A a | grep -qv link; do sleep 0.05; done'; removed; qubicle stop r`, profile), "0\n0\n0\n0\n0\n100\n")
	}
}

func TestACheckpointHasRemovalsFromABusyFolder(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	harness.Equal(t, w.Sh(`echo '*.tmp' >>.gitignore; qubicle run -d --name r -- sh -c 'while sleep 0.005; do for f in $(cat /tmp/names); do : >$f; rm $f; done; done 2>/dev/null' >/dev/null
		removed() { qubicle shell r -- sh -c "$1"; qubicle diff r | grep -A1 '^diff --git a/c/[0-9]' | grep -c '^deleted file'; }
		removed 'echo x.tmp c/x.tmp >/tmp/names; sleep 0.1; rm c/1'
		removed 'echo x >/tmp/names; sleep 0.1; rm c/2'
		removed 'echo c/x >/tmp/names; sleep 0.1; touch new'; qubicle stop r`), "1\n2\n2\n")
}

func TestASubmoduleTakesNoCopyOfTheHistory(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`head -c 2M /dev/urandom >large; git init -q . ; git init -q ../s; echo 1 >../s/f; git -C ../s add f; git -C ../s commit -qm one
		git -c protocol.file.allow=always submodule -q add "$PWD/../s"`)
	withManyFiles(w)
	in := func(script string) string { return w.Sh(`qubicle shell r -- sh -ec "$1" 2>&1`, script) }
	w.Sh("qubicle run -d --name r -- sleep 600")
	harness.Equal(t, in("find s/.git -size +1024k; git gc -q --prune=now; mkdir d; mv s d; git -C d/s log --format=%s; git -C d/s show :f; mv d/s ."), "one\n1\n")
	w.Sh("echo 2 >s/f; git -C s commit -qam two; git commit -qam newer; qubicle sync r")
	harness.Equal(t, in("git -C s status -s; git -C s show :f"), "2\n")
	w.Sh("qubicle stop r")
}

func TestACheckoutKeepsNothingOfAnEarlierRun(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Sh("echo .env >>.gitignore; echo SECRET >.env; qubicle run --name first --include .env -- test -e .env")
	w.Start("qubicle run --name second -- grep -r SECRET .").Exits(1)
	harness.Equal(t, w.Sh("umask 077; qubicle run --name third -- stat -c %a c/1; umask 022; qubicle run --name last -- stat -c %a c/1"), "600\n644\n")
	harness.Equal(t, w.Sh("qubicle drop first second third last; find ~/.local/state/qubicle/shelf -type f"), "")
}

func TestASnapshotKeepsNothingOfAnEarlierOne(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("mkdir new; echo SECRET >new/key; echo stays >new/other; echo SECRET >draft")
	withManyFiles(w)
	w.Sh("git rm -rq --cached new draft; git commit -q --amend --no-edit; qubicle run -- true")
	const look = `qubicle run -- sh -c 'cat new/* draft; git cat-file --batch-all-objects --batch | grep -ac SECRET || true'`
	harness.Equal(t, w.Sh(look), "SECRET\nstays\nSECRET\n1\n")
	harness.Equal(t, w.Sh("rm new/key; echo clean >draft;"+look), "stays\nclean\n0\n")
	harness.Equal(t, w.Sh("sleep 2.1;"+look+";"+look), "stays\nclean\n0\nstays\nclean\n0\n")
}

func TestAFileThatIsOnlyTouchedIsSentOnce(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Sh("head -c 2M /dev/urandom >big; sleep 2.1; qubicle run -- true")
	harness.Equal(t, w.Sh("touch big; qubicle run -- sh -c 'find .git/objects -size +1M | wc -l'"), "1\n")
}

func TestLinksAndRenamesThroughProcAreAsInACopy(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	harness.Equal(t, w.Sh(`qubicle run -- sh -ec "$1"`, `stat -fc %T .; exec 4<a; echo early >>c/2
		for i in 1 2; do ln c/$i $i; find c/$i $i -samefile $i | wc -l; cp $i c/$i 2>&1 | grep -c 'same file'; done
		echo late >>c/2; ln c/5 new/ 2>/dev/null || test ! -e new; tail -qn 1 2 c/2; chmod a-w c; ln c/3 c/new 2>&1 | grep -c denied; ln c/4 1 2>&1 | grep -c exists
		python3 -c 'import os; os.rename("/proc/self/fd/4/b", "/dev/fd/4/moved")'; test -d a/moved`),
		"overlayfs\n2\n1\n2\n1\nlate\nlate\n1\n1\n")
}

func TestEveryWriteThroughAMappingIsSeen(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("mkdir e; seq 100 | split -l 1 - e/") // enough for the snapshot to be shared too
	withManyFiles(w)
	harness.Equal(t, w.Sh(`python3 -c "$1"`, `import mmap, subprocess, time
names = ["c/1", "node_modules/p/1"]
maps = [mmap.mmap(f.fileno(), 1) for f in [open(name, "r+b") for name in names]]
for letter in b"A", b"B":
    for m in maps: m[:] = letter
    time.sleep(2.1 if letter == b"A" else 0)
    subprocess.run(["qubicle", "run", "--", "head", "-qc1", *names], check=True)`), "AABB")
}

// The kernel refuses an overlay on the cache, which has another mount below it. The workspace is prepared by then.
func TestWithoutOverlaysTheWorkspaceBecomesACopy(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Sh("mkdir -p ~/cache/mount; qubicle run -- true; echo mine >c/1; rm c/2")
	harness.Equal(t, w.Sh(`bwrap --dev-bind / / --tmpfs ~/cache/mount qubicle run --borrow ~/cache -- sh -ec "$1"; qubicle apply >/dev/null; git status -s`,
		`stat -fc %T . | grep -vc overlay; cat c/1; ls node_modules/p | wc -l; git log --oneline | wc -l; echo agent >c/3`), "1\nmine\n100\n1\n M c/1\n D c/2\n M c/3\n")
}

func TestAFileOutsideASparseCheckoutIsNotReplacedUnseen(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("mkdir a d; echo users | tee a/f >d/f" + commit + "git sparse-checkout set a")
	w.Start(`qubicle run --apply -- sh -c 'mkdir d; echo agent | tee d/f >d/new'`).Exits(126, "d/f: it replaces a tracked file that your sparse checkout leaves out")
	harness.Equal(t, w.Sh("qubicle apply --exclude d/f; ls d"), "new\n")
}

func TestFoldersFilesAndLinksOfTheCheckoutReplaceEachOther(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Configure("[profile.copy]\nnested = true\n")
	w.Sh(`mkdir -p d/e only; touch d/e/1 d/2 only/f; ln -s c to-c` + commit + `qubicle run -- true`)
	for _, change := range []string{
		"rm -r d; ln -s c d", "rm -r d; echo file >d", "rm to-c; mkdir to-c; echo own >to-c/1", "rm c/1; mkdir -p c/1/2; touch c/1/2/3", "rm -r d/e only",
	} {
		w.Sh("git add -A; git reset -q --hard; " + change)
		harness.Equal(t, w.Sh(`qubicle run -- sh -c "$1"`, describe), w.Sh(`qubicle run --profile copy -- sh -c "$1"`, describe))
		w.Sh("git add -A; git commit -qm changed")
		harness.Equal(t, w.Sh(`qubicle run -- git diff-files --name-only`), "")
		w.Sh("git reset -q --hard HEAD~")
	}
	w.Start("qubicle drop --caches").Exits(0, "1 shared checkout")
}

func TestADamagedSnapshotNamesItsCure(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Sh("touch c/{101..200}; echo more >>c/1; sleep 2.1; qubicle run -- true; rm -f ~/.local/state/qubicle/shelf/snapshots/*/objects/pack/*.pack")
	for _, edit := range []string{"true", "echo more >>c/2"} {
		w.Start(edit+"; qubicle run -- true").Exits(125, "last snapshot", "qubicle drop --caches")
	}
	w.Sh("qubicle drop --caches; qubicle run -- grep more c/1")
}

func TestACheckpointHasEveryWriteThroughAMapping(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withManyFiles(w)
	w.Configure("[profile.copy]\nnested = true\n")
	w.Write("project/map.py", `import mmap, os, time
with open("c/1", "r+b") as f: m = mmap.mmap(f.fileno(), 1)
os.closerange(3, 20)
for letter in "AB":
    while not os.path.exists("/tmp/" + letter): time.sleep(0.01)
    m[:] = letter.encode()
    os.remove("/tmp/" + letter)
time.sleep(600)`)
	for _, profile := range []string{"default", "copy"} {
		harness.Equal(t, w.Sh(`qubicle run -d --name r --profile $1 -- python3 map.py >/dev/null
			for letter in A B; do
				qubicle shell r -- sh -c "touch /tmp/$letter; while test -e /tmp/$letter; do sleep 0.01; done"; qubicle diff r | grep -o '^+[AB]'
			done
			qubicle diff r 2>&1 | grep -o 'r@.'; qubicle stop r`, profile), "+A\n+B\nr@2\n")
	}
}
