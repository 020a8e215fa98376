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
			harness.Equal(t, w.Sh(`s 'git rm -qf later; git commit -qm two; git switch -qc topic; echo x >>f; git commit -qam three'; git log -1 --format=%an; `+summary), "Tester\n## topic\nthree two one\n")
			harness.Equal(t, w.Sh(`s 'git switch -q main'; `+summary), "## main\ntwo one\n")

			// The user's changes go the other way.
			w.Sh("echo mine >m; git add m; git commit -qm mine; git tag v1; echo staged >>m; git add m")
			harness.Equal(t, w.Sh(`s 'git describe --tags; git status --short; git commit -qm five'; `+summary), "v1\nM  m\n## main\nfive mine two one\n")
			harness.Equal(t, w.Sh(`git switch -q -; s 'git status --short --branch; git commit -q --allow-empty -m four'; `+summary), "## topic\n## topic\nfour three two one\n")

			w.Sh(`s 'git config core.hooksPath .husky/_; git config alias.x y; git tag v2; git branch -D main; git update-index --assume-unchanged f
				hooks=$(git rev-parse --git-common-dir)/hooks; echo evil >$hooks/post-checkout'; s 'git config alias.x'`)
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
	w.Start(`echo mine >>f; s 'git stash -q'`).Exits(0, "the stash stays in the session")
	harness.Equal(t, w.Sh(`git stash list; s 'git stash pop -q'; cat f; qubicle list | grep -c finished || true`), "a\nmine\n0\n")
	w.Start(`s 'git stash -q'; qubicle stop dev`).Exits(0, "has the commits and stashes that did not return")
	harness.Equal(t, w.Sh(`qubicle apply --branch kept; git stash apply -q kept-stash-0; cat f`), "a\nmine\n")
}

func TestTheUserMovesTheSameBranch(t *testing.T) {
	w := newWorld(t)
	p := w.Start(`s 'echo ready; until test -e go; do sleep 0.01; done; rm go; echo agent >n; git add n; git commit -qm agent'`)
	p.Prints("ready")
	w.Sh("git commit -q --allow-empty -m mine; touch go")
	p.Exits(0, "you have moved main meanwhile", "git rebase")
	harness.Equal(t, w.Sh(summary), "## main\n?? n\nmine one\n")
	harness.Contains(t, w.Sh("qubicle diff; qubicle diff --commits"), "+agent", "agent\n")
	harness.Equal(t, w.Sh(`s 'git rebase -q $0' $(git rev-parse HEAD); qubicle list | grep -c finished || true; `+summary), "0\n## main\nagent mine one\n")
}

func TestWhatDoesNotReturn(t *testing.T) {
	for name, c := range map[string]struct{ script, said string }{
		"held":       {"echo evil >.envrc; git add .envrc; git commit -qm x", ".envrc is held"},
		"held once":  {"echo evil >.envrc; git add .envrc; git commit -qm x; git rm -q .envrc; git commit -qm y", ".envrc is held"},
		"staged":     {"git update-index --add --cacheinfo 100644,$(echo evil | git hash-object -w --stdin),.vscode/tasks.json", "tasks.json is held"},
		"fetched":    {"git update-ref HEAD origin/evil", ".envrc is held"},
		"rewritten":  {"git commit -q --amend -m other", "main would lose commits"},
		"other":      {"git update-ref refs/heads/release $(git commit-tree -p release -m x HEAD^{tree})", "release is neither your current branch"},
		"switched":   {"git switch -q release", "release is neither your current branch"},
		"detached":   {"git switch -q --detach; git commit -q --allow-empty -m x", "HEAD is on no branch"},
		"shadow":     {"git branch origin/main", "could be mistaken for a remote branch"},
		"gitlink":    {"git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module; git commit -qm x", "submodule or inner repository module"},
		"filtered":   {"echo large >a.bin; git add a.bin", "managed by LFS or another filter"},
		"dot git":    {`git update-ref HEAD $(git commit-tree -p HEAD -m x $(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD:sub) | git mktree))`, "have not reached your repository"},
		"not commit": {"git rev-parse HEAD:f >.git/refs/heads/blob", "a commit or a staged file is missing"},
		"odd name":   {`git branch "a;b"`, "has an unusual name"},
		"destroyed":  {"rm -rf .git/* 2>/dev/null || true", "have not reached your repository"},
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
	w.Start(`s 'git -C module config core.pager evil'`).Exits(255, "Read-only file system")
}
