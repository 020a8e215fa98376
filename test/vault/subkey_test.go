package vault

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// keyring is a user whose OpenPGP key has two signing subkeys. The fields are fingerprints.
type keyring struct {
	*harness.World
	primary, older, newer string
}

func newKeyring(t *testing.T) keyring {
	t.Parallel()
	k := keyring{World: harness.NewWorld(t)}
	t.Cleanup(func() { k.Sh("gpgconf --kill all") })
	k.Sh(`git init -q; git commit -q --allow-empty -m first
		gpg -q --batch --passphrase '' --faked-system-time 20200101T000000 --quick-gen-key 'Tester <tester@example.com>' ed25519 sign never`)
	k.primary = k.lastFingerprint()
	k.older, k.newer = k.addSubkey("20210101", "never"), k.addSubkey("20220101", "never")
	return k
}

func (k keyring) lastFingerprint() string {
	return strings.TrimSpace(k.Sh(`gpg --with-colons -K | grep ^fpr | tail -n 1 | cut -d: -f10`))
}

func (k keyring) addSubkey(date, lifetime string) string {
	k.Sh(`gpg -q --batch --passphrase '' --faked-system-time $2T000000 --quick-add-key $1 ed25519 sign $3`, k.primary, date, lifetime)
	return k.lastFingerprint()
}

func (k keyring) deleteSecret(key string) {
	k.Sh(`gpg -q --batch --yes --delete-secret-keys "$1!"`, key)
}

func commitRule(key, action string) string {
	return fmt.Sprintf("[[profile.default.vault.rule]]\nkey = %q\nuse = [\"commit\"]\naction = %q\n", key, action)
}

// commit signs a commit in a run and prints it. An empty key leaves the choice to the run.
func (k keyring) commit(key string) *harness.Process {
	return k.Start(`qubicle run -- sh -c 'git commit -q -S$0 --allow-empty -m signed && git cat-file commit HEAD' "$1"`, key)
}

// signedBy checks that the commit has one signature, by key, and that the log names that key.
func (k keyring) signedBy(p *harness.Process, key string) {
	k.T.Helper()
	p.Exits(0)
	k.Write("commit", p.Stdout.String())
	harness.Equal(k.T, k.Sh(`git verify-commit --raw $(git hash-object -t commit -w ../commit) 2>&1 | awk '$2 == "VALIDSIG" { print $3 }'`), key+"\n")
	harness.Contains(k.T, k.Sh(`qubicle log | grep ' sign ' | tail -n 1`), "sign allow", " key="+key)
}

func TestARuleOnASubkeySignsWithThatSubkey(t *testing.T) {
	k := newKeyring(t)
	k.Configure(commitRule(k.older, "allow"))
	k.signedBy(k.commit(""), k.older)
	k.signedBy(k.commit("tester@example.com"), k.older)
	k.commit(k.newer).Exits(128, "no rule names that OpenPGP key")
}

func TestThePromptNamesTheSigningSubkey(t *testing.T) {
	k := newKeyring(t)
	n := k.WithNotifier()
	k.Configure(commitRule(k.primary, "ask"))
	p := k.commit("")
	harness.Contains(t, n.Answer("once").Body, "key: "+k.newer)
	k.signedBy(p, k.newer)

	// A grant covers the subkey that the prompt named, and not one that is added later.
	p = k.Start(`qubicle run -- sh -ec 'sign() { git commit -qS --allow-empty -m signed; }; sign; sign; echo waiting >&2; read -r _; sign; git cat-file commit HEAD' \
		< <(until test -e ../go; do sleep 0.1; done; echo)`)
	harness.Contains(t, n.Answer("run").Body, "key: "+k.newer)
	harness.Eventually(t, func() bool { return strings.Contains(p.Stderr.String(), "waiting") }, "two signatures from %s", p)
	added := k.addSubkey("20230101", "never")
	k.Write("go", "")
	harness.Contains(t, n.Answer("once").Body, "key: "+added)
	k.signedBy(p, added)
}

func TestADenyRuleOnASubkeyOverridesItsPrimary(t *testing.T) {
	k := newKeyring(t)
	allow, deny := commitRule(k.primary, "allow"), commitRule(k.newer, "deny")
	for _, rules := range []string{deny + allow, allow + deny} {
		k.Configure(rules)
		k.commit(k.primary).Exits(128, "a rule denies it")
		harness.Contains(t, k.Sh(`qubicle log | grep ' sign ' | tail -n 1`), "sign deny", " key="+k.newer)
	}
	// A deny rule on another subkey changes nothing.
	k.Configure(commitRule(k.older, "deny") + allow)
	k.signedBy(k.commit(""), k.newer)
}

func TestUnusableSubkeysNeverSign(t *testing.T) {
	k := newKeyring(t)
	expired, revoked, absent := k.addSubkey("20230101", "1d"), k.addSubkey("20230201", "never"), k.addSubkey("20230301", "never")
	k.Sh(`printf 'key %s\nrevkey\ny\n0\n\ny\nsave\n' $2 | gpg -q --batch --command-fd 0 --edit-key $1`, k.primary, revoked)
	k.deleteSecret(absent)
	for _, key := range []string{expired, revoked, absent} {
		k.Configure(commitRule(k.primary, "allow") + commitRule(key, "allow"))
		k.commit(key).Exits(128, "the key "+key+" is expired, revoked, absent or not for signing", "qubicle-vault keys")
	}
	k.signedBy(k.commit(""), k.newer)
	k.deleteSecret(k.primary) // as for a primary key that is kept offline
	k.signedBy(k.commit(""), k.newer)
}

func TestGPGConfAddsNoSignature(t *testing.T) {
	k := newKeyring(t)
	k.Configure(commitRule(k.older, "allow"))
	for _, line := range []string{"local-user " + k.newer + "!", "local-user " + k.primary, "default-key " + k.newer + "!"} {
		k.Write("home/.gnupg/gpg.conf", line+"\n")
		k.signedBy(k.commit(""), k.older)
	}
}
