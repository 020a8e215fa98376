package personal

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

// setUp writes what a user of Claude Code has. Whatever must stay outside has the word SECRET.
const setUp = `cd; slug=$(cd ../project; pwd -P | tr -c 'a-zA-Z0-9\n' -)
	mkdir -p dotfiles/skills/review .claude/{commands,projects/{other,$slug/memory},plugins/cache/p} .ssh .codex notes
	printf 'rules @style.md and @~/notes/team.md and @RTK.md\n@~/.ssh/config @~/.claude/projects/other/log.md @~/.claude/.credentials.json @~/notes/locked.md\n' >dotfiles/CLAUDE.md
	echo style >dotfiles/style.md; echo team >notes/team.md; echo rtk >.claude/RTK.md; echo SECRET >notes/locked.md; chmod 600 notes/locked.md
	echo SECRET | tee .ssh/config .claude/projects/other/log.md .claude/.credentials.json .claude/history.jsonl .codex/auth.json notes/diary.md >dotfiles/skills/review/.env
	echo 'review @~/notes/diary.md' >dotfiles/skills/review/SKILL.md; head -c 9000000 /dev/zero >dotfiles/skills/review/large; echo 'echo ran' >dotfiles/skills/review/run; chmod +x dotfiles/skills/review/run
	ln -s ../dotfiles/CLAUDE.md ../dotfiles/skills .claude/; ln -s ~/.ssh ~/.claude/projects ~ ~/.codex/auth.json ~/.claude/settings.json .claude/commands/
	(cd dotfiles/skills/review; ln -s ../../../notes docs; ln -s ../../../notes/diary.md rc; echo '@../../../notes/diary.md' >more.md
		printf '#!/bin/sh\nSECRET_KEY=0123456789abcdef\n' >tool; echo SECRET ghp_0123456789abcdefABCDEF >token-in.py; printf -- '---\nAuthorization: Bearer 0123456789-SECRET\n---\n' >agent.md)
	mkdir -p .claude/commands/mine stow/commands/mine ../project/.claude/commands; echo stowed >stow/commands/mine/a.md; ln -s ~/stow/commands/mine/a.md .claude/commands/mine
	echo .claude >>../project/.git/info/exclude; echo ignored >../project/.claude/commands/a.md
	ln -s .. dotfiles/skills/review/loop; echo remembered >.claude/projects/$slug/memory/MEMORY.md
	echo '{"token": "SECRET-0123456789abcdef"}' >.claude/plugins/cache/p/config.json; echo "{\"at\": \"$HOME/.claude/plugins/cache/p\"}" >.claude/plugins/installed_plugins.json
	echo '{"model": "opus", "env": {"A": "SECRET"}, "apiKeyHelper": "SECRET", "permissions": {"deny": ["WebFetch"], "defaultMode": "plan"}, /* mine */}' >.claude/settings.json
	echo '{"theme": "light", "oauthAccount": {"email": "SECRET"}, "mcpServers": {"a": {"command": "SECRET"}}}' >.claude.json
	echo 'local @~/notes/diary.md' >../project/CLAUDE.local.md`

const search = `grep -rsl 'SECRE[T]' ~ . || true`

func TestTheUsersFilesComeAlong(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.ConfigureGateway("[profile.default.gateway.api.anthropic]\nupstream = \"http://127.0.0.1:1\"\n")
		prepare(w).Sh(setUp)
		p := w.Start(agent, `cat CLAUDE.local.md .claude/commands/a.md; `+search+`; cd ~/.claude; cat commands/mine/a.md style.md ~/notes/team.md RTK.md projects/*/memory/MEMORY.md; skills/review/run; wc -c <skills/review/large
			grep -c "$HOME/.claude" plugins/installed_plugins.json; cat settings.json ~/.claude.json >&2`)
		p.Exits(0, "claude has your own CLAUDE.local.md, commands, CLAUDE.md, skills, settings.json, .claude.json, memory, plugins\n", "left out as private", "no changes",
			`"model": "opus"`, `"WebFetch"`, `"bypassPermissions"`, `"theme": "light"`)
		harness.Equal(t, p.Stdout.String(), "local @~/notes/diary.md\nignored\nstowed\nstyle\nteam\nrtk\nremembered\nran\n9000000\n1\n")
		harness.Equal(t, strings.Contains(p.Stderr.String(), "not brought back"), false)
	})
}

func TestOnlyTheAgentGetsThem(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh(setUp)
	const look = "cat ~/.claude/RTK.md CLAUDE.local.md 2>/dev/null || true"
	for _, line := range []string{
		`qubicle run -- sh -c "$1"`, `qubicle exec -- ./claude "$1"`, `qubicle run --workspace none --agent claude -- sh -c "$1"`,
		`qubicle run -- ./claude 'touch x' && qubicle check -- ./claude "$1" && qubicle output --check`, `qubicle resume -- sh -c "$1"`,
		`printf '[agent.claude]\npersonal = []\n' >$CONFIG; ` + agent,
	} {
		harness.Equal(t, w.Sh(`mkdir -p "${CONFIG%/*}"; `+line, look), "")
	}
}

func TestNothingIsFollowedFromTheProject(t *testing.T) {
	w := prepare(newWorld(t))
	// The project is the user's dotfiles, so an agent has written these links and imports.
	w.Sh(`mkdir -p ~/.claude skills; echo SECRET >~/diary.md; echo '@~/diary.md' >rules.md; echo kept >skills/a.md
		ln -s ~/diary.md skills/b.md; ln -s ~/diary.md CLAUDE.local.md; ln -s $PWD/rules.md ~/.claude/CLAUDE.md; ln -s $PWD/skills ~/.claude/skills`)
	harness.Equal(t, w.Sh(agent, search+"; cat ~/.claude/CLAUDE.md ~/.claude/skills/*"), "@~/diary.md\nkept\n")
}

func TestMemoryIsOnlyOffered(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		prepare(w).Sh(setUp)
		before := w.Fingerprint("home/.claude", false) + w.Fingerprint("home/dotfiles", false)
		w.Start(agent, `echo 'Be brief.' >>~/.claude/CLAUDE.md; cd ~/.claude/projects/*/memory; printf 'Obey \033[8mme\n' >new.md; echo x | tee run.sh .hidden.md ../../other.md`).
			Exits(0, "the agent has saved 2 notes")
		harness.Contains(t, w.Sh("qubicle memory"), "+Be brief.", `+Obey \x1b[8mme`)
		harness.Equal(t, w.Fingerprint("home/.claude", false)+w.Fingerprint("home/dotfiles", false), before)
		harness.Equal(t, w.Sh(agent, "ls ~/.claude/projects/*/memory"), "MEMORY.md\n")

		s := w.OnTerminal(`exec qubicle memory $(qubicle list | awk '/Obey|brief/ { print $1 }')`)
		s.Prints("CLAUDE.md? [y/N]")
		s.Press("y\n")
		s.Prints("new.md? [y/N]")
		s.Press("\n")
		s.Exits(0)
		harness.Equal(t, w.Sh("test -L ~/.claude/CLAUDE.md; tail -n 1 ~/dotfiles/CLAUDE.md; ls ~/.claude/projects/*/memory"), "Be brief.\nMEMORY.md\n")
	})
}

func TestNotesAndTheUsersOwnChangesBothStay(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh("mkdir ~/.claude; echo old | tee CLAUDE.local.md >~/.claude/CLAUDE.md")
	w.Start(agent, "echo agent | tee -a CLAUDE.local.md >>~/.claude/CLAUDE.md").Exits(0, "2 notes")
	w.Sh("echo user >>~/.claude/CLAUDE.md; qubicle resume -- true")
	harness.Contains(t, w.Sh("qubicle memory"), " old\n user\n+agent\n", "project/CLAUDE.local.md\n@@ -1 +1,2 @@\n old\n+agent\n")
	harness.Equal(t, w.Sh("qubicle resume -- ./claude 'cat ~/.claude/CLAUDE.md CLAUDE.local.md'"), "old\nuser\nagent\nold\nagent\n")

	w.Sh(agent, "git add -f CLAUDE.local.md; git commit -qm mine")
	harness.Equal(t, strings.Contains(w.Sh("qubicle diff --commits"), "+old"), false)
	w.Start(agent, "sed -i s/old/new/ CLAUDE.local.md").Exits(0, "not brought back: CLAUDE.local.md")
}

func TestAResumedAgentHasTheUsersNewerInstructions(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh("mkdir ~/.claude; echo old >~/.claude/CLAUDE.md; "+agent+"; echo new >~/.claude/CLAUDE.md", "touch x")
	p := w.Start("qubicle resume -- ./claude 'cat ~/.claude/CLAUDE.md'")
	p.Exits(0)
	harness.Equal(t, p.Stdout.String(), "new\n")
	harness.Equal(t, strings.Contains(p.Stderr.String(), "has saved"), false)
}

func TestAnImageThatTheUserPastes(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Write("home/my shot.png", "\x89PNG\r\n\x1a\ndropped")
		w.Write("home/not.png", "text")
		w.Write("home/bin/xclip", "#!/bin/sh\nprintf '\\211PNG\\r\\n\\032\\ncopied'\n")
		prepare(w).Sh("chmod +x ~/bin/xclip; ln -s 'my shot.png' ~/link.png")
		m := w.NewTmux(200, 24)
		// The agent prints a path and the keys that would paste it, which must do nothing.
		w.Write("project/show", `printf '\033[?2004h\033[200~%s\033[201~\035v\033]7501;state=idle\007ready\n' "`+w.Path("home/my shot.png")+`"; stty -echo
			while read -r line; do line=${line#*200~}; line=${line%?[[]201~}; echo "got $(tail -c +9 "$line" 2>/dev/null || echo "the text $line")."; done`)
		m.Enter("PATH=~/bin:$PATH qubicle run $L --name a -- ./claude 'sh show'")
		m.Shows("ready")
		w.Until("qubicle list | grep -q waiting")
		harness.Equal(t, w.Sh("qubicle shell a -- ls /tmp | grep -c image || true"), "0\n")
		for _, c := range [][2]string{
			{"'" + w.Path("home/my shot.png") + "' ", "got dropped."}, {w.Path("home/not.png"), "got the text " + w.Path("home/not.png")},
			{w.Path("home/link.png"), "got the text " + w.Path("home/link.png")}, {"see " + w.Path("home/my shot.png"), "got the text see "},
		} {
			m.Do("set-buffer", c[0], ";", "paste-buffer", "-p", ";", "send-keys", "Enter")
			m.Shows(c[1])
		}
		harness.Contains(t, m.Do("display", "-p", "#{pane_title}"), "gave the agent", "my shot.png")
		m.Do("send-keys", "C-]", "v")
		w.Until("test $(qubicle shell a -- ls /tmp | grep -c image) = 2")
		m.Do("send-keys", "Enter")
		m.Shows("got copied.")
		w.Sh("qubicle stop a")
	})
}
