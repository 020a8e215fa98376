package environment

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
	"qubicle/vm-side/git"
)

func TestGitAnswersAsItDoesOutside(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(`git init -q ../origin; cd ../origin; echo a >f` + commit + `git tag -a -m One v1.0; echo b >>f` + commit + `
			git clone -q . ../project; cd ../project; git switch -qc topic
			for i in $(seq 60); do echo $i >g; git add g; git commit -qm $i; done
			git switch -qc private main; echo secret >s` + commit + `git switch -q main; echo c >>f` + commit + `git switch -q topic`)
		const questions = `git diff main...HEAD; git describe; git describe --tags --always --dirty; git merge-base origin/main HEAD
			git rev-parse origin/HEAD main; git rev-list --count main..HEAD`
		harness.Equal(t, w.Sh(`qubicle run $L -- sh -ec "$1"`, questions), w.Sh(questions))
		harness.Equal(t, w.Sh(`qubicle diff; qubicle run $L -- sh -c 'git cat-file --batch-all-objects --batch | grep -ac secret; true'`), "0\n")
		w.Sh(`qubicle run $L -- git commit -q --allow-empty -m new; qubicle apply --branch new`)
		harness.Equal(t, w.Sh("git for-each-ref --format='%(refname:short)' refs/heads refs/tags | xargs"), "main new private topic v1.0\n")
	})
}

func TestEveryRepositoryHasAnIdentity(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		const author = `qubicle run $L -- sh -ec 'cd /tmp; git init -q t; git -C t commit -q --allow-empty -m x; git -C t log --format=%an'`
		harness.Equal(t, w.Sh(author), "Tester\n")
		harness.Equal(t, w.Sh("rm ~/.gitconfig; "+author), git.FallbackIdentity[1]+"\n")
	})
}

func TestCommitsAreSignedIfTheUsersAre(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.WithKeys()
		w.Sh("git config --global commit.gpgsign true")
		const signatures = `qubicle run $L -- sh -ec 'git commit -q --allow-empty -m x; git commit -q --allow-empty -m y; git cat-file commit HEAD | grep -c ^gpgsig || true'`
		p := w.Start(signatures)
		p.Exits(0)
		harness.Equal(t, p.Stdout.String(), "0\n")
		harness.Equal(t, strings.Count(p.Stderr.String(), "commits are not signed in this run"), 1)
		w.Configure(w.VaultRule("key", "use = [\"commit\"]\naction = \"allow\""))
		harness.Equal(t, w.Sh(signatures), "1\n")
		harness.Equal(t, w.Sh("git config --global commit.gpgsign false; "+signatures), "0\n")
	})
}

func TestAnOpenPGPSignatureVerifiesInTheGuest(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.WithKeys()
		t.Cleanup(func() { w.Sh("gpgconf --kill all") })
		key := w.Sh(`gpg -q --batch --passphrase '' --quick-gen-key 'Tester <tester@example.com>' ed25519 sign 2>/dev/null; gpg --fingerprint | grep '^   '`)
		w.Configure(fmt.Sprintf("[[profile.default.vault.rule]]\nkey = %q\nuse = [\"commit\"]\naction = \"allow\"\n", strings.TrimSpace(key)))
		p := w.Start(`qubicle run $L -- sh -ec 'git commit -qS --allow-empty -m x; git verify-commit HEAD; gpg --list-secret-keys'`)
		p.Exits(0, "Good signature")
		harness.Equal(t, p.Stdout.String(), "")
	})
}

// Git reads a file again if that is no older than the index. Otherwise it would miss an edit in the second of the checkout.
func TestTheAgentsIndexIsNotDatedAhead(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("echo a >f" + commit + "touch -d '30 seconds' f")
	harness.Equal(t, w.Sh(`qubicle run -- sh -c 'touch -r f /tmp/time; echo b >f; touch -r /tmp/time f; git -c core.trustCtime=false status -s'`), " M f\n")
}
