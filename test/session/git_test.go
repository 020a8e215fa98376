package session

import (
	"testing"

	"qubicle/test/harness"
)

const summary = `git status --short --branch; git log --format=%s | xargs; git fsck --no-dangling`

func TestGitWorksInASession(t *testing.T) {
	for _, layout := range []string{"plain", "linked"} {
		t.Run(layout, func(t *testing.T) {
			w := newWorld(t)
			if layout == "linked" {
				w.Sh("cd ..; mv project main; git -C main switch -qc elsewhere; git -C main worktree add -q ../project main")
			}
			config := w.Sh("git config --list --local")
			harness.Equal(t, w.Sh(`s 'echo more >>f; echo new >n; git add f n; git rm -q sub/g; touch later; git add -N later'; `+summary), "## main\nM  f\nA  n\nD  sub/g\n?? later\none\n")
			harness.Equal(t, w.Sh(`s 'rm later; git commit -qm two; git switch -qc topic; echo x >>f; git commit -qam three'; git log -1 --format=%an; `+summary), "Tester\n## topic\nthree two one\n")
			harness.Equal(t, w.Sh(`s 'git switch -q main'; `+summary), "## main\ntwo one\n")

			// The user's changes go the other way.
			w.Sh("echo mine >m; git add m; git commit -qm mine; git tag v1; echo staged >>m; git add m")
			harness.Equal(t, w.Sh(`s 'git describe --tags; git status --short; git commit -qm five'; `+summary), "v1\nM  m\n## main\nfive mine two one\n")
			harness.Equal(t, w.Sh(`git switch -q -; s 'git status --short --branch; git commit -q --allow-empty -m four'; `+summary), "## topic\n## topic\nfour three two one\n")

			w.Sh(`s 'git config core.hooksPath .husky/_; git config alias.x y; git tag v2; git branch -D main; git update-index --assume-unchanged f
				hooks=$(git rev-parse --git-common-dir)/hooks; mkdir -p $hooks; echo evil >$hooks/post-checkout'; s 'git config alias.x'`)
			harness.Equal(t, w.Sh("git config --list --local"), config)
			harness.Equal(t, w.Sh(`git tag; git branch --list main | xargs; git ls-files -v f; test ! -e $(git rev-parse --git-common-dir)/hooks/post-checkout; qubicle stop dev; qubicle list`), "v1\nmain\nH f\n")
		})
	}
}

func TestTheFirstCommitOfARepository(t *testing.T) {
	w := newWorld(t)
	harness.Equal(t, w.Sh(`rm -rf .git; git init -q --object-format=sha256; s 'git add .; git commit -qm first'; `+summary), "## main\nfirst\n")
}

func TestAStashOutlivesItsSession(t *testing.T) {
	w := newWorld(t)
	w.Start(`echo mine >>f; s 'git stash -q'`).Exits(0, "the stash stays with your commands")
	harness.Equal(t, w.Sh(`git stash list; cat f; s 'git stash pop -q'; cat f; qubicle list | grep -c finished || true`), "a\na\nmine\n0\n")
	harness.Equal(t, w.Sh(`s 'git stash -q'; qubicle stop dev; x 'git stash pop -q'; cat f`), "a\nmine\n")
	harness.Equal(t, w.Sh(`x 'git stash -q'; qubicle drop --caches; qubicle apply --branch kept; git stash apply -q kept-stash-0; cat f`), "a\nmine\n")
}

func TestTheUserMovesTheSameBranch(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`s 'echo ready; until test -e go; do sleep 0.01; done; echo agent >n; git add n; git commit -qm agent'`)
	p.Prints("ready")
	w.Sh("git commit -q --allow-empty -m mine; touch go")
	p.Exits(0, "you have moved main meanwhile", "--branch NAME")
	harness.Equal(t, w.Sh("rm go; "+summary), "## main\nmine one\n")
	harness.Equal(t, w.Sh(`qubicle apply --branch kept; s 'git cherry-pick kept >/dev/null'; `+summary), "## main\nagent mine one\n")
}

func TestACommandCanRewriteItsOwnCommitsAndSwitchBranches(t *testing.T) {
	w := newWorld(t)
	w.Sh(`git switch -qc release; echo r >r; git add r; git commit -qm release; git switch -q main; s 'git switch -qc topic; echo x >>f; git commit -qam two'`)
	harness.Equal(t, w.Sh(`s 'git commit -q --amend -m second'; `+summary), "## topic\nsecond one\n")
	harness.Equal(t, w.Sh(`x 'git rebase -q release'; cat r; `+summary), "r\n## topic\nsecond release one\n")
	harness.Equal(t, w.Sh(`s 'git switch -q release'; cat f; `+summary), "a\n## release\nrelease one\n")
	harness.Equal(t, w.Sh(`qubicle undo; cat f; s 'git branch --show-current'; `+summary), "a\nx\ntopic\n## topic\nsecond release one\n")
}

func TestAConflictIsResolvedOverSeveralCommands(t *testing.T) {
	for start, want := range map[string]string{"merge": "3\n", "rebase": "2\n"} {
		t.Run(start, func(t *testing.T) {
			w := newWorld(t)
			w.Sh(`git switch -qc other; echo other >f; git commit -qam other; git switch -q main; s 'echo main >f; git commit -qam main'`)
			w.Start(`s "git $1 other >&2"`, start).Exits(1, "CONFLICT")
			harness.Equal(t, w.Sh("git log --format=%s; git ls-files -u"), "main\none\n")
			w.Sh(`s 'echo both >f; git add f'; s "GIT_EDITOR=true git $1 --continue"`, start)
			harness.Equal(t, w.Sh("cat f; git status --short --branch; git rev-list --count --min-parents=1 HEAD"), "both\n## main\n"+want)
		})
	}
}

func TestTheBranchAndTheIndexMoveTogether(t *testing.T) {
	w := newWorld(t)
	w.Start(`touch .git/index.lock; x 'echo agent >>f; git commit -qam agent'; rm .git/index.lock`).Exits(0, "your own git is busy")
	harness.Equal(t, w.Sh(summary+"; qubicle apply --branch kept; git show kept:f"), "## main\none\na\nagent\n")
}

func TestAKillWhileACommitArrivesLeavesAllOfItOrNone(t *testing.T) {
	for moment, call := range map[string]string{
		"before the files":  "-P $PWD -e inject=renameat,renameat2",
		"before the branch": "-P $PWD/.git/index.qubicle -e inject=openat",
		"before the index":  "-P $PWD/.git/index.qubicle -e inject=renameat,renameat2",
		"before the end":    "-P $PWD/.git/index.lock -e inject=unlinkat",
	} {
		t.Run(moment, func(t *testing.T) {
			w := newWorld(t)
			w.Start(`echo mine >>sub/g; strace -f -qq -o /dev/null ` + call + `:signal=KILL qubicle exec -- sh -c 'echo agent >f; git commit -qm two f'; exit $?`).Exits(137)
			const state = "git diff --cached --name-only; git log --format=%s; git fsck --no-dangling"
			harness.Equal(t, w.Sh(`x "$1"; test ! -e .git/index.lock; `+state, state), "one\none\n")
			harness.Equal(t, w.Sh("qubicle apply --branch kept; git show kept:f; cat sub/g"), "agent\nb\nmine\n")
		})
	}
}

func TestGitWorksWithBorrowedObjectsAndWithAFilterWhoseKeyStaysOutside(t *testing.T) {
	w := newWorld(t)
	w.Sh(`mv ../project ../base; git clone -q --shared ../base ../project; cd ../project; git-crypt init
		echo 'secret filter=git-crypt' >.gitattributes; echo plain >secret; git add .; git commit -qm two; touch -d '1 minute ago' secret`)
	harness.Equal(t, w.Sh(`s 'cat secret; test ! -e .git/git-crypt; echo x >>f; git status --short; git commit -qam three'; `+summary), "plain\n M f\n## main...origin/main [ahead 2]\nthree two one\n")
	harness.Equal(t, w.Sh(`echo mine >>secret; git add secret; git reset -q; qubicle stop dev; qubicle drop --caches
		s 'git status --short; git checkout -q secret'; cat secret`), " M secret\nplain\n")
	w.Start(`s 'echo more >>secret; git commit -qam four'`).Exits(0, "secret is managed by LFS or another filter")
	harness.Equal(t, w.Sh("git log -p | grep -c more || true"), "0\n")
}

func TestTheUsersHooksRunInTheSandboxIfIncluded(t *testing.T) {
	w := newWorld(t)
	w.Sh(`printf '#!/bin/sh\necho refused >&2; exit 1\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; x 'test ! -e .git/hooks/pre-commit'`)
	w.Configure("[profile.default]\ninclude = [\".git/hooks\"]\n")
	w.Start(`x 'git commit --allow-empty -m two'`).Exits(1, "refused")
}

func TestACommitSurvivesABrokenGitFolder(t *testing.T) {
	w := newWorld(t)
	w.Start(`x 'git commit -q --allow-empty -m two; echo [ >>.git/config'`).Exits(0, "bad config line", ".git/unreadable")
	harness.Equal(t, w.Sh(`x 'rm .git/unreadable/config; git fetch -q .git/unreadable main; git merge -q FETCH_HEAD'; `+summary), "## main\ntwo one\n")
}

func TestWhatDoesNotReturn(t *testing.T) {
	for name, c := range map[string]struct{ script, said string }{
		"held":      {"echo evil >.envrc; git add .envrc; git commit -qm x", ".envrc is held"},
		"held once": {"echo evil >.envrc; git add .envrc; git commit -qm x; git rm -q .envrc; git commit -qm y", ".envrc is held"},
		"staged":    {"git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.vscode/tasks.json", "tasks.json is held"},
		"fetched":   {"git update-ref HEAD origin/evil", ".envrc is held"},
		"rewritten": {"git commit -q --amend -m other", "main would lose commits"},
		"other":     {"git update-ref refs/heads/release $(git commit-tree -p release -m x HEAD^{tree})", "release has moved, and is not the branch"},
		"detached":  {"git switch -q --detach; git commit -q --allow-empty -m x", "HEAD is on a branch again"},
		"shadow":    {"git branch origin/main", "could be mistaken for a remote branch"},
		"gitlink":   {"git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module; git commit -qm x", "forbidden path module"},
		"filtered":  {"echo large >a.bin; git add a.bin", "managed by LFS or another filter"},
		"dot git":   {`git update-ref HEAD $(git commit-tree -p HEAD -m x $(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD:sub) | git mktree))`, "your repository stays as it is"},
		"destroyed": {"rm -rf .git/* 2>/dev/null || true", "your repository stays as it is"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.Sh(`echo '*.bin filter=lfs' >.git/info/attributes; git branch release; echo evil >.envrc; git add .envrc; git commit -qm evil
				git update-ref refs/remotes/origin/evil HEAD; git reset -q --hard HEAD^`)
			const state = "git for-each-ref; git symbolic-ref HEAD; git ls-files -s; git count-objects"
			before := w.Sh(state)
			w.Start(`s "$1"`, c.script).Exits(0, c.said)
			harness.Equal(t, w.Sh(state), before)
			if name == "held" {
				w.Start("qubicle apply --branch b").Exits(126, ".envrc")
				harness.Equal(t, w.Sh("qubicle apply --accept-risky --branch b; git show b:.envrc"), "evil\n")
			}
		})
	}
}

func TestASubmoduleCanBeRead(t *testing.T) {
	w := newWorld(t)
	w.Sh("git clone -q . ../module; git submodule add -q ../module module; git commit -qm module")
	harness.Equal(t, w.Sh(`s 'git -C module log --format=%s; echo x >>f; git commit -qam two'; `+summary), "one\n## main\ntwo module one\n")
	harness.Equal(t, w.Sh(`s 'git -C module config core.pager evil; echo new >module/f'; git -C module config core.pager || cat module/f`), "new\n")
}

func TestASwitchIsRefusedIfTheUserHasMovedThatBranch(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`git branch dev; x 'echo ready; until test -e go; do sleep 0.01; done; git switch -q dev'`)
	p.Prints("ready")
	w.Sh("git branch -f dev $(git commit-tree -p HEAD -m two HEAD:sub); touch go")
	p.Exits(0, "you have moved dev meanwhile")
	harness.Equal(t, w.Sh(summary), "## main\n?? go\none\n")
}

func TestUndoRestoresAStagedFileThatGitHasCollected(t *testing.T) {
	w := newWorld(t)
	harness.Equal(t, w.Sh(`echo staged >f; git add f; echo work >f; x 'git reset -q --hard'; git gc -q --prune=now; qubicle undo; git show :f; cat f`), "staged\nwork\n")
}

func TestALockThatAKilledGitHasLeftIsRemoved(t *testing.T) {
	w := newWorld(t)
	w.Start(`s 'touch .git/index.lock'; git commit -q --allow-empty -m two; s true`).Exits(0, "has left .git/index.lock")
	harness.Equal(t, w.Sh(`qubicle stop dev; x 'git commit -q --allow-empty -m three'; `+summary), "## main\nthree two one\n")
}

func TestTheUsersOwnStoppedMergeIsNamedAsTheReason(t *testing.T) {
	w := newWorld(t)
	w.Sh(`git switch -qc other; echo other >f; git commit -qam other; git switch -q main; echo main >f; git commit -qam main; git merge other || true`)
	w.Start(`x 'echo both >f; git add f'`).Exits(0, "in the middle of a merge or a rebase")
	harness.Equal(t, w.Sh("git commit -qam merge; git show HEAD:f"), "both\n")
}
