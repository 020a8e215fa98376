package review

import (
	"math"
	"path"
	"strings"
	"sync"

	"qubicle/vm-side/git"
)

// A rule gives the reason for the paths that match one of its patterns. A pattern matches
// whole names at any depth, so ".vscode" covers everything in such a folder.
type rule struct {
	reason   string
	patterns []string
}

// heldNames are files that the host runs or loads when the user merely enters the project,
// opens it or commits in it.
var heldNames = []rule{
	{"runs when a shell enters the folder", []string{
		".envrc", ".envrc.*", ".direnv", ".autoenv", ".autoenv.zsh", "mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml",
		".mise", ".miserc.toml", "mise/config*.toml", "mise/conf.d", ".config/mise*", ".rtx.toml", ".rvmrc", ".flox",
	}},
	{"git hooks run it", []string{
		".husky", ".huskyrc*", ".githooks", ".git-hooks", ".hooks", "githooks", "git-hooks", ".pre-commit-config.y*ml",
		"lefthook*.y*ml", ".lefthook*", "lefthook*.toml", ".overcommit.yml", ".lintstagedrc*", "lint-staged.config.*",
		"lefthook*.json*", ".config/lefthook*", "prek.toml", "hk.pkl", "hk.local.pkl", ".vite-hooks", ".cargo-husky",
		"husky.config.*", ".simple-git-hooks*", "simple-git-hooks.*", "captainhook.json", "commitlint.config.*", ".commitlintrc*",
	}},
	{"changes what git does", []string{".gitattributes", ".gitmodules", ".gitconfig", ".lfsconfig"}},
	{"editors run tasks and plug-ins from it", []string{
		".vscode", "*.code-workspace", ".idea", ".run", ".zed", ".helix", ".fleet", ".devcontainer", ".devcontainer.json",
		"*.sublime-project", ".exrc", ".vimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".vim", ".dir-locals*.el", ".gdbinit", ".lldbinit",
		".nvim", ".neoconf.json", ".theia", "eslint.config.*", ".eslintrc*js", "prettier.config.*", ".prettierrc*js",
	}},
	{"agents take settings or instructions from it", []string{
		".claude", ".claude.json", "claude.md", "claude.local.md", "agents.md", "agents.override.md", "gemini.md", ".agents",
		".mcp.json", "mcp.json", ".codex", ".gemini", ".opencode", "opencode.json*", ".cursor", ".cursorrules",
		".windsurf", ".windsurfrules", ".clinerules", ".roo", ".continue", ".kiro", ".aider*", ".github/copilot-instructions.md",
		".pi", ".claude-plugin", ".codex-plugin", ".cursor-plugin", ".lsp.json", ".agent", ".aiassistant", ".amazonq", ".amp",
		".augment*", ".cline", ".copilot", ".crush*", "crush.json", ".deepagents", ".devin", ".factory", ".goose", ".goosehints", ".grok",
		".hermes*", ".junie", ".kilo", ".kilocode*", "kilo.json*", ".kimi-code", ".openhands", ".qwen", "qwen.md", "qwen.local.md",
		".roomodes", ".roorules*", ".rovodev", ".rules", ".trae", ".warp", "warp.md", ".github/copilot", ".github/hooks",
		".github/instructions", ".github/prompts", ".github/agents", ".github/skills", ".github/chatmodes",
	}},
}

// notedNames are files that run when the user builds, installs or pushes.
var notedNames = []rule{
	{"CI runs it", []string{
		".github/workflows", ".github/actions", ".gitlab-ci.yml", ".gitlab", ".circleci", ".ci", ".travis.yml", "jenkinsfile",
		"azure-pipelines.yml", ".buildkite", ".drone.yml", ".woodpecker*", ".forgejo", ".gitea", "bitbucket-pipelines.yml",
	}},
	{"a build file", []string{
		"makefile", "gnumakefile", "makefile.am", "*.mk", "cmakelists.txt", "*.cmake", "meson.build", "configure", "configure.ac",
		"justfile", ".justfile", "taskfile.y*ml", "rakefile", "gemfile", "*.gemspec", "build.bazel", "module.bazel", "*.bzl", ".bazelrc",
		"package.json", "package-lock.json", "yarn.lock", "pnpm-lock.yaml", ".npmrc", ".yarnrc*", ".yarn", ".pnpmfile.*",
		"pnpm-workspace.yaml", "bunfig.toml", "deno.json*", "uv.toml", "sitecustomize.py", "mise-tasks", ".mise-tasks", "mise/tasks",
		"setup.py", "setup.cfg", "pyproject.toml", "requirements*.txt", "tox.ini", "noxfile.py", "conftest.py", "*.pth",
		"cargo.toml", "build.rs", ".cargo", "rust-toolchain*", "go.mod", "go.work", "pom.xml", ".mvn", "mvnw",
		"*.gradle", "*.gradle.kts", "gradlew", "gradle/wrapper", "*.csproj", "composer.json", "*.nix",
		"npm-shrinkwrap.json", "uv.lock", "poetry.lock", "pylock*.toml", "pipfile.lock", "go.sum", "go.work.sum", "cargo.lock", "*gradle.lockfile",
		"dockerfile*", "containerfile", "compose.y*ml", "docker-compose*.y*ml", "vagrantfile",
	}},
}

// HeldName returns why a path is held for its name alone, or "".
func HeldName(name string) string { return heldIndex().match(name) }

var (
	heldIndex  = sync.OnceValue(func() *index { return newIndex(heldNames) })
	notedIndex = sync.OnceValue(func() *index { return newIndex(notedNames) })
)

// index has patterns by their first byte, since every file of a project is looked up.
type index [256][]indexed

type indexed struct {
	first, second string
	// start is what comes before any star in first. Comparing that rules most names out.
	start string
	// rank is the place of its rule. The first rule that matches gives the reason.
	rank   int
	reason string
}

func newIndex(rules []rule) *index {
	x := &index{}
	for rank, r := range rules {
		for _, pattern := range r.patterns {
			first, second, _ := strings.Cut(pattern, "/")
			start, _, _ := strings.Cut(first, "*")
			x[pattern[0]] = append(x[pattern[0]], indexed{first, second, start, rank, r.reason})
		}
	}
	return x
}

func (x *index) match(name string) string {
	names := strings.Split(name, "/")
	for i := range names {
		names[i] = git.Fold(names[i])
	}
	best := indexed{rank: math.MaxInt}
	for i, name := range names {
		if name == "" {
			continue
		}
		for _, patterns := range [][]indexed{x[name[0]], x['*']} {
			for _, p := range patterns {
				if p.rank < best.rank && strings.HasPrefix(name, p.start) && matches(p.first, name) && (p.second == "" || i+1 < len(names) && matches(p.second, names[i+1])) {
					best = p
				}
			}
		}
	}
	return best.reason
}

func matches(pattern, name string) bool {
	start, rest, hasStar := strings.Cut(pattern, "*")
	if !hasStar {
		return pattern == name
	}
	end := rest[strings.LastIndexByte(rest, '*')+1:]
	if !strings.HasPrefix(name, start) || !strings.HasSuffix(name, end) {
		return false
	}
	ok, _ := path.Match(pattern, name)
	return ok
}
