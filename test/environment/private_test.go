package environment

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

// hide defines a shell function that writes a file with the word SECRET in it, and gives it a mode.
const hide = put + `hide() { put "$2" '#!/bin/sh\necho SECRET'; chmod "$1" "$2"; }
`

func withSecretsBesideToolchains(w *harness.World) {
	w.Sh(hide + `cd ~; put bin/tool '#!/bin/sh\necho works'; hide 700 bin/deploy; hide 700 bin/mvn; hide 644 bin/.env; hide 644 sdk/upload.keystore
		hide 644 sdk/locked/notes; chmod 700 sdk/locked; hide 644 .bun/install/global/node_modules/a/.npmrc; hide 600 .cargo/env; put .cargo/bin/cargo ''
		hide 644 .local/share/uv/tools/t/uv-receipt.toml
		put hand/bin/go ''; hide 600 hand/lib/licence`)
	w.Env = append(w.Env, strings.TrimSpace(w.Sh("echo PATH=$HOME/bin:$HOME/hand/bin:$PATH")))
}

func TestPrivateFilesBesideToolchainsStayHidden(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	withSecretsBesideToolchains(w)
	const look = ` -- sh -c 'tool; grep -RIls SECRET ~; true'`
	p := w.Start("qubicle run" + look)
	p.Exits(0, "left out as private: ~/.cargo/env, ~/bin/.env, ~/bin/deploy, ~/bin/mvn, ~/sdk/locked, ~/sdk/upload.keystore, ~/hand/lib/licence", "name that file in read_only")
	harness.Equal(t, p.Stdout.String(), "works\n")
	for _, command := range []string{"run --workspace none", "run --layer container", "run --layer container --no-sandbox", "exec", "exec --session s"} {
		p := w.Start("qubicle " + command + look)
		p.Exits(0)
		harness.Equal(t, p.Stdout.String(), "works\n")
		harness.Equal(t, strings.Contains(p.Stderr.String(), "left out"), false)
	}
}

func TestSavingAPrivateFileDoesNotUncoverIt(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	w.Sh(hide + "put ~/data/a/notes public; hide 600 ~/data/a/.env; hide 600 ~/data/.env")
	w.Configure(`profile.default.read_only = ["~/data"]`)
	for _, flags := range []string{"", "--image tiny"} {
		harness.Equal(t, w.Sh(`qubicle run $1 -d -- sleep 600 >/dev/null; sed -i s/echo/printf/ ~/data/.env ~/data/a/.env
			qubicle shell -- sh -c 'cd ~/data; find . -mindepth 1; touch new 2>/dev/null || echo read-only'; qubicle stop`, flags), "./a\n./a/notes\nread-only\n")
	}
}

func TestAPrivateFileCanBeNamedThroughALink(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(hide + "hide 700 ~/dotfiles/bin/deploy; ln -s dotfiles/bin ~/bin")
	w.Configure(`profile.default.read_only = ["~/bin/deploy"]`)
	harness.Equal(t, w.Sh("qubicle run -- sh -c '~/bin/deploy'"), "SECRET\n")
}

func TestALockedFolderOfScriptsStaysHidden(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(hide + "hide 700 ~/bin/deploy; chmod 700 ~/bin")
	harness.Equal(t, w.Sh("qubicle run -- sh -c 'ls ~/bin'"), "")
	w.Configure(`profile.default.read_only = ["~/bin/deploy"]`)
	harness.Equal(t, w.Sh("qubicle run -- sh -ec '~/bin/deploy; touch ~/bin/installed'"), "SECRET\n")
}

func TestNamingAPrivateFileShowsIt(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithPodman()
	withSecretsBesideToolchains(w)
	harness.Equal(t, w.Sh("qubicle run -- deploy"), "SECRET\n")
	w.Sh(hide + "cd ~; hide 644 sdk/locked/other; put data/public ''; hide 600 data/mine; hide 600 data/named")
	w.Configure(`profile.default.read_only = ["~/sdk/upload.keystore", "~/sdk/locked/notes", "~/data", "~/data/named"]`)
	for _, flags := range []string{"", "--image tiny"} {
		harness.Equal(t, w.Sh(`qubicle run $1 -- sh -c 'cd; grep -rls SECRET data sdk | sort | xargs'`, flags), "data/named sdk/locked/notes sdk/upload.keystore\n")
	}
}

// A mount namespace stands in for a machine with such files in its system.
func TestPrivateFilesInTheSystemStayHidden(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(hide + `cd ..; put opt/app/notes public; hide 600 opt/app/settings; hide 644 opt/app/.env; hide 644 opt/locked/notes; chmod 700 opt/locked
		umask 077; put opt/node/bin/node1 '#!/bin/sh\ncat /opt/node/lib/text'; put opt/node/lib/text node; hide 600 opt/node/notes; hide 600 opt/node/lib/.npmrc`)
	for _, dir := range []string{"/opt", "/usr/src", "/usr/local/src", "/etc/opt"} {
		script := `bwrap --dev-bind / / --bind ../opt $1 qubicle run -- sh -c 'cat $0/app/notes; grep -rls SECRET $0; true' $1`
		harness.Equal(t, w.Sh(script, dir), "public\n")
	}
	harness.Equal(t, w.Sh(`PATH=/opt/node/bin:$PATH; bwrap --dev-bind / / --bind ../opt /opt qubicle exec -- sh -c 'node1; grep -rls SECRET /opt; true'`), "node\n")

	w.Sh("mkdir -p ../opt/data/mail; cd ../opt/data/mail; umask 077; mkdir {1..501}")
	w.Start("bwrap --dev-bind / / --bind ../opt /opt qubicle run -- true").Exits(125, "most of them in /opt/data/mail, and the limit is 500", "chmod 700")
	w.Sh("chmod 700 ../opt/data/mail; bwrap --dev-bind / / --bind ../opt /opt qubicle run -- true")
}

func TestUmask077EmptiesNothing(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Configure(`profile.default.copy = ["~/.claude"]`)
	w.Sh(hide + `mkdir -p ~/.local/bin; umask 077; echo node_modules >.gitignore; put node_modules/p/index.js dependency; hide 600 node_modules/p/.npmrc
		cd ~; put .local/bin/tool '#!/bin/sh\necho tool'; hide 600 .local/bin/.env; put .claude/CLAUDE.md rules; hide 600 .claude/.credentials.json`)
	harness.Equal(t, w.Sh(`umask 077; qubicle run -- sh -c '~/.local/bin/tool; cat node_modules/p/index.js ~/.claude/CLAUDE.md; grep -rls SECRET . ~; true'`),
		"tool\ndependency\nrules\n")
}

func TestBorrowingLeavesPrivateFilesOut(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(hide + `printf '.venv\nwork\nnode_modules\n' >.gitignore; python3 -m venv --without-pip .venv; python3 -m venv --without-pip work
			echo 'export PASSWORD=SECRET' | tee -a .venv/bin/activate >>.venv/bin/activate.fish
			hide 644 .venv/.env.local; hide 644 work/dump.sql; hide 644 node_modules/dep/.npmrc; hide 600 node_modules/dep/licence
			hide 644 node_modules/locked/a; hide 644 node_modules/locked/b; chmod 700 node_modules/locked
			put ~/cache/public cached; hide 600 ~/cache/a/mine; hide 644 ~/cache/a/.netrc` + commit)
		const look = ` -- sh -c 'grep -rls SECRET . ~/cache | sort | xargs'`
		p := w.Start(`qubicle run $L --borrow ~/cache -- sh -ec '. .venv/bin/activate; test "$(command -v python)" = "$PWD/.venv/bin/python"; deactivate; cat ~/cache/public'`)
		p.Exits(0, "left out as private: ", "project/.venv/.env.local", "~/cache/a/mine", "name that file in borrow", "no changes")
		harness.Equal(t, p.Stdout.String()+w.Sh("qubicle run $L --borrow ~/cache"+look), "cached\n\n")
		harness.Equal(t, w.Sh("qubicle run $L --borrow node_modules/dep/.npmrc --borrow node_modules/locked/a --borrow .venv/bin/activate --borrow 'work/*'"+look),
			"./.venv/bin/activate ./node_modules/dep/.npmrc ./node_modules/locked/a\n")
	})
}

func TestCopyingAFolderLeavesItsLoginOut(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(hide + `cd ~; put .claude/CLAUDE.md rules; hide 644 .claude/.credentials.json; hide 600 .claude/history.jsonl; hide 644 .claude/backups/.claude.json.backup.1
			put .claude/settings.local.json '{"env": {"KEY": "SECRET-of-the-user"}}'; hide 644 .aws/config; ln -s ~/.aws/config .claude/linked
			put .claude/settings.json '{"env": {"ANTHROPIC_AUTH_TOKEN": "SECRET-of-another"}}'; put .claude/mcp.json '{"OPENAI_API_KEY": "${OPENAI_API_KEY}"}'
			put .dotfiles/skill skill; ln -s ~/.dotfiles/skill .claude/skill`)
		w.Env = append(w.Env, "ANTHROPIC_API_KEY=SECRET-of-the-user")
		const look = `qubicle run $L -- sh -c 'cd ~/.claude; cat CLAUDE.md skill; grep -rls SECRET .; true'`
		w.Configure(`profile.default.copy = ["~/.claude"]`)
		p := w.Start(look)
		p.Exits(0, "left out as private: ~/.claude/.credentials.json, ~/.claude/history.jsonl, ~/.claude/linked, ~/.claude/settings.json, ~/.claude/settings.local.json", "name that file in copy")
		harness.Equal(t, p.Stdout.String(), "rules\nskill\n")
		w.Configure(`profile.default.copy = ["~/.claude", "~/.claude/history.jsonl"]`)
		harness.Equal(t, w.Sh(look), "rules\nskill\n./history.jsonl\n")
	})
}

func TestCopyingAFolderIntoALiveRunLeavesPrivateFilesOut(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Sh(hide + `put ~/data/notes public; hide 644 ~/data/a/.env; hide 644 ~/data/locked/notes; chmod 700 ~/data/locked; qubicle run $L -d -- sleep 600`)
		w.Start("qubicle cp ~/data :/tmp/").Exits(0, "left out as private: ~/data/locked, ~/data/a/.env")
		harness.Equal(t, w.Sh(`qubicle cp ~/data/a/.env :/tmp/named; qubicle shell -- sh -c 'cat /tmp/data/notes; grep -rls SECRET /tmp/data /tmp/named'; qubicle stop`), "public\n/tmp/named\n")
	})
}
