package review

import (
	"testing"

	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/project"
)

func TestNames(t *testing.T) {
	for name, want := range map[string]Level{
		".envrc": Held, "a/b/.ENVRC": Held, ".envrc .": Held, ".env\u200crc": Held, "x/.vscode/tasks.json": Held,
		".config/mise.toml": Held, ".github/copilot-instructions.md": Held, "CLAUDE.md": Held,
		".pi/extensions/x.ts": Held, ".github/hooks/x.json": Held, ".github/instructions/x.instructions.md": Held, ".qwen/settings.json": Held,
		"mise/config.toml": Held, "prek.toml": Held, "eslint.config.js": Held, "bunfig.toml": Noted, ".pnpmfile.mjs": Noted, "mise/main.go": "",
		"sub/Makefile": Noted, ".github/workflows/ci.yml": Noted, "requirements-dev.txt": Noted,
		"envrc": "", "a.envrc": "", ".config/other": "", ".github": "", "workflows/ci.yml": "", "main.go": "",
	} {
		var got Level
		if HeldName(name) != "" {
			got = Held
		} else if notedIndex().match(name) != "" {
			got = Noted
		}
		if got != want {
			t.Errorf("%q is %q, want %q", name, got, want)
		}
	}
}

func TestLinksThatLeaveTheProject(t *testing.T) {
	root := gittest.Isolate(t)
	gittest.Shell(t, root, "mkdir d; ln -s .. out; ln -s .git to-git")
	r := &reviewer{project: project.Project{Root: root}}
	for target, want := range map[string]bool{
		"file": false, "../file": false, "..": false, "./sub/file": false,
		"../..": true, "/absolute": true, "sub/../file": true, "../.git/config": true, "../.GIT": true,
		"../out/file": true, "../to-git/hooks": true,
	} {
		if got := r.leaves("d/link", target); got != want {
			t.Errorf("d/link -> %s: got %t", target, got)
		}
	}
}

func TestReferencedPaths(t *testing.T) {
	root := gittest.Isolate(t)
	gittest.Shell(t, root, `git init -q; git config core.hooksPath tools/hooks; git config include.path ../shared.conf
		mkdir -p tools/hooks; ln -s ../lint tools/hooks/pre-commit; ln -s env.sh .envrc`)
	found, err := FindReferences(t.Context(), project.Project{Root: root, GitDir: root + "/.git"}, root)
	gittest.Must(t, err)
	for name, want := range map[string]string{
		"tools/hooks/pre-push": "git hooks run it", "tools/lint": "git hooks run it", "tools/other": "",
		"shared.conf": "git reads it as configuration", "env.sh": "runs when a shell enters the folder",
	} {
		if got := found.Reason(name); got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}
