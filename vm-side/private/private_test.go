package private

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"qubicle/vm-side/git/snapshot"
)

const (
	certificate = "-----BEGIN CERTIFICATE-----\n"
	privateKey  = "-----BEGIN PRIVATE KEY-----\n"
)

// tree is a folder whose files and folders have the modes that a umask gives them.
type tree struct {
	*testing.T
	top  string
	mask fs.FileMode
}

func newTree(t *testing.T, mask fs.FileMode) tree {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	before := umask
	umask = mask
	t.Cleanup(func() { umask = before })
	tr := tree{t, t.TempDir(), mask}
	tr.chmod(".", 0o777&^mask)
	return tr
}

func (t tree) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t tree) chmod(name string, mode fs.FileMode) {
	t.must(os.Chmod(filepath.Join(t.top, name), mode))
}

func (t tree) write(name, content string) {
	for i := range name {
		if name[i] == '/' && os.Mkdir(filepath.Join(t.top, name[:i]), 0o700) == nil {
			t.chmod(name[:i], 0o777&^t.mask)
		}
	}
	t.must(os.WriteFile(filepath.Join(t.top, name), []byte(content), 0o600))
	t.chmod(name, 0o666&^t.mask)
}

func (t tree) finds(rule Rule, want ...string) {
	t.Helper()
	var got []string
	for _, path := range rule.Search(t.top) {
		got = append(got, strings.TrimPrefix(path, t.top+"/"))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestNamesCountUnderEveryUmask(t *testing.T) {
	secrets := strings.Fields(`.env a/.env.local a/prod.env .envrc .npmrc .NPMRC.bak v1/etc/npmrc node_modules/dep/.npmrc node_modules/dep/test/.npmrc
		t/uv-receipt.toml upload.keystore a/b.p12 master.key id_ed25519 .credentials.json oauth_creds.json .git-credentials a/credentials
		.vault-token client_secret.json plugin/.git/config backups/.claude.json.backup.17 .codex/auth.json maven/conf/settings.xml
		id_ed25519_github keystore.properties service-account.json client_secret_1.json api_key.txt secrets.sh gradle.properties`)
	public := strings.Fields(`go.env .env.example env id_ed25519.pub config a/credentials.py node_modules/dep/locales/en/auth.json include/c++/stop_token
		node_modules/dep/tokens.json site-packages/dep/tests/server.key lib/python3.11/test/key.pem settings.xml bin/activate
		node_modules/dep/credentials.json node_modules/dep/android/gradle.properties node_modules/dep/.env.js keyboard.json .environment hooks/block-secrets.sh`)
	for _, mask := range []fs.FileMode{0o022, 0o027, 0o077} {
		tr := newTree(t, mask)
		for _, name := range slices.Concat(secrets, public) {
			tr.write(name, "text")
		}
		tr.write("cacert.pem", certificate)
		tr.write("both.pem", certificate+privateKey)
		tr.write(".ssh/work", "text")
		tr.write("bin/git-secrets", "#!/bin/sh")
		tr.chmod("bin/git-secrets", 0o777&^mask)
		tr.finds(Below(tr.top), append(secrets, "both.pem", ".ssh")...)
	}
}

func TestAModeCountsIfItIsNarrowerThanUsual(t *testing.T) {
	for _, c := range []struct {
		made, now fs.FileMode
		want      []string
	}{
		{0o022, 0o022, []string{"locked", "bin/mine", "bin/ours"}},
		{0o027, 0o027, []string{"locked", "bin/mine"}},
		{0o077, 0o077, nil},
		{0o077, 0o022, nil}, // as when an editor starts the run
		{0o022, 0o077, nil},
	} {
		tr := newTree(t, c.made)
		umask = c.now
		for _, name := range []string{"bin/tool", "bin/mine", "bin/ours", "locked/notes"} {
			tr.write(name, "text")
		}
		tr.chmod("bin/mine", 0o700)
		tr.chmod("bin/ours", 0o750&^c.made)
		tr.chmod("locked", 0o700)
		tr.finds(Below(tr.top), c.want...)
	}
}

func TestModesCountInALockedFolderOfOrdinaryFiles(t *testing.T) {
	tr := newTree(t, 0o022)
	tr.write("tool", "text")
	tr.write("deploy", "text")
	tr.chmod("deploy", 0o700)
	tr.chmod(".", 0o700)
	tr.finds(Below(tr.top), "deploy")
}

func TestModesCountInTheSystemUnderEveryUmask(t *testing.T) {
	tr := newTree(t, 0o077)
	tr.write("settings", "text")
	tr.finds(System, "settings")
}

func TestAVirtualenvHasOnlyItsOwnParts(t *testing.T) {
	tr := newTree(t, 0o022)
	for _, name := range strings.Fields(`pyvenv.cfg .gitignore bin/pip bin/activate bin/activate.fish bin/activate~ bin/postdeactivate bin/activate-completion lib/site.py
		etc/jupyter/a.json etc/passwords notes.txt data/dump.sql`) {
		tr.write("v/"+name, "text")
	}
	tr.finds(Below(tr.top), "v/bin/activate", "v/bin/activate.fish", "v/bin/activate~", "v/bin/postdeactivate", "v/etc/passwords", "v/notes.txt", "v/data")
}

func TestASavedSearchNoticesChanges(t *testing.T) {
	tr := newTree(t, 0o022)
	for i := range worthSaving {
		tr.write(fmt.Sprintf("a/b/c/%d/%d", i%2, i), "")
	}
	tr.write("near/notes", "")
	tr.write("a/b/c/0/.env", "")
	settled = func() int64 { return time.Now().UnixNano() }
	t.Cleanup(func() { settled = snapshot.Settled })
	time.Sleep(20 * time.Millisecond) // so that the file system's clock moves on
	rule := Below(tr.top)
	tr.finds(rule, "a/b/c/0/.env")

	tr.chmod("a/b/c/1/1", 0o600)
	tr.chmod("near/notes", 0o600)
	tr.finds(rule, "a/b/c/0/.env", "near/notes") // which shows that the large folders were not read

	tr.write("a/b/c/1/new/.npmrc", "")
	tr.must(os.Remove(tr.top + "/a/b/c/0/.env"))
	all := []string{"a/b/c/1/1", "a/b/c/1/new/.npmrc", "near/notes"}
	tr.finds(rule, all...)

	tr.chmod("a/b/c/0", 0o700)
	tr.finds(rule, append(all, "a/b/c/0")...)
	tr.chmod("a/b/c/0", 0o755)
	tr.finds(rule, all...)

	saved, _ := filepath.Glob(os.Getenv("XDG_CACHE_HOME") + "/qubicle/private/*")
	tr.must(os.WriteFile(saved[0], []byte("damaged"), 0o600))
	tr.finds(rule, all...)
}

func TestEachPathIsReportedOnce(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("HOME", "/home/me")
	var said []string
	say := func(text string) { said = append(said, text) }
	Report(nil, []string{"/opt/a"}, "copy")
	Report(say, []string{"/home/me/v/bin/activate.csh", "/home/me/v/bin/activate", "/opt/a", "/usr/lib/packaged.key"}, "copy")
	Report(say, []string{"/opt/a"}, "copy")
	Report(say, []string{"/opt/a", "/opt/\x1b"}, "borrow")
	want := []string{
		"left out as private: /opt/a, ~/v/bin/activate; to send one, name that file in copy",
		`left out as private: "/opt/\x1b"; to send one, name that file in borrow`,
	}
	if !slices.Equal(said, want) {
		t.Errorf("said %q, want %q", said, want)
	}
}
