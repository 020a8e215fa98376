package review

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/project"
)

// placesAfter returns the places of a repository that script has set up. In it, put FILE TEXT writes a file.
func placesAfter(t *testing.T, script string) Places {
	root := gittest.Isolate(t)
	gittest.Shell(t, root, `git init -q; put() { mkdir -p "$(dirname "$1")"; printf '%b\n' "$2" >"$1"; }`+"\n"+script)
	p := project.Project{Root: root, GitDir: root + "/.git"}
	places, err := FindPlaces(t.Context(), p, p.Repo(t.Context()), root)
	gittest.Must(t, err)
	return places
}

func TestWhatAHeldFileCallsIsHeld(t *testing.T) {
	// A name that ends in * is executable, and one that ends in @ is a link.
	for name, c := range map[string]struct{ script, held, free string }{
		"hook":         {`put .husky/pre-commit './scripts/lint.sh src\n# see notes.sh'`, "scripts/lint.sh,Scripts/Lint.sh,scripts@", "scripts/other.sh,src/main.c,notes.sh"},
		"git's hook":   {`put .git/hooks/pre-push '"$(git rev-parse --show-toplevel)/check"'; put .git/hooks/x.sample ./sample`, "check", "sample"},
		"global hook":  {`git config core.hooksPath ~/hooks; put ~/hooks/pre-commit '$HOME/bin/all'; put ~/bin/all 'sh ci/own'`, "ci/own", "ci/other"},
		"chain":        {`put .envrc '. t/a.sh'; put t/a.sh '. "$(dirname "$0")/b.sh"'; put t/b.sh '$DIR/c; . t/a.sh'`, "t/a.sh,t/b.sh,t/c", "t/d"},
		"ignored":      {`put .gitignore '.envrc\n.claude'; put .envrc 'source a'; put .claude/settings.json '{"command": "node b.js"}'`, "a,b.js", "c"},
		"links":        {`put real/a ./b; ln -s real t; ln -s t/a l; put .envrc '. l; t/new'`, "l,t,real/a,b,real/new", "real/other"},
		"linked hook":  {`put t/hook ./next; mkdir -p .git/hooks; ln -s ../../t/hook .git/hooks/pre-commit`, "t/hook,next", "t/other"},
		"folders":      {`put .envrc 'PATH_add bin; cd t; node a.js; for f in d/*; do $f; done'; put d/1.sh ./b; mkdir t`, "bin/git*,t/a.js,d/2.sh,b", "bin/notes,d/notes"},
		"space":        {`put .envrc '. "my tools/a b"'`, "my tools/a b", "my tools/c"},
		"git settings": {`git config alias.x '!sh x'; git config core.pager t/p; git config core.fsmonitor 't/m -v'; git config diff.a.textconv 'node c.js -v %f'`, "x,t/p,t/m,c.js", "t/q,v,f"},
		"editor":       {`put .vscode/tasks.json '{"command": "${workspaceFolder}/t/a"}'; put .vscode/launch.json '{"program": "src/main.js"}'`, "t/a", "src/main.js"},
		"agent":        {`put .claude/settings.json '["\\"$CLAUDE_PROJECT_DIR\\"/t/a.py", "Read(src/b.py)"]'`, "t/a.py", "src/b.py"},
		"javascript":   {`put .mcp.json '{"args": ["t/s.js"]}'; put t/s.js 'require("./a"); import b from "../b.js"; read("src/c.js")'`, "t/a.js,t/a/index.js,b.ts", "src/c.js"},
		"python":       {`put prek.toml 'entry = "python -m t.a"'; put t/a.py 'import os\nfrom .u import v'`, "t/a.py,t/__init__.py,t/os.py,t/u/v.py", "t/w.py"},
		"package.json": {`put .husky/pre-commit 'npm run lint'; put package.json '{"scripts": {"lint": "npm run b", "b": "node b.js", "start": "node c.js"}}'`, "package.json,b.js", "c.js"},
		"Makefile":     {`put .husky/pre-commit 'make check'; put Makefile 'check: a\na:\n\t@python a.py\nall:\n\tcc main.c'`, "Makefile,a.py", "main.c"},
		"plain words":  {`put .envrc 'make >log.txt; cat result; awk -f prog; /bin/sh check; tool'`, "prog,check,tool*", "log.txt,result,tool"},
		"included":     {`put .husky/pre-commit 'make lint'; put Makefile 'include rules.mk'; put rules.mk 'lint:\n\tnode a.js\nall:\n\tcc main.c'`, "rules.mk,a.js", "main.c"},
		"default task": {`put .husky/pre-commit make; put Makefile '.PHONY: a\na:\n\tnode a.js\nb:\n\tnode b.js'`, "a.js", "b.js"},
		"go":           {`put .husky/pre-commit 'go run ./t; python a.py'; put a.py 'import b  # why'`, "t/main.go,b.py", "main.go,t/notes"},
		"instructions": {"put CLAUDE.md 'Edit src/a.go, run ./test.sh, and see @docs/b.md.\\n!`sh c.sh`'; put docs/b.md '@d.js e.go'; put docs/d.js 'import ./f.js'",
			"docs/b.md,c.sh,docs/d.js", "src/a.go,test.sh*,e.go,docs/f.js"},
		"prompt":        {`put .gemini/commands/a.toml 'prompt = "Read src/a.ts"'; put .gemini/settings.json '"${T:-t/a}"'`, "t/a", "src/a.ts"},
		"pipe and loop": {`mkfifo p; ln -s l l; put .envrc '. ./p; . ./l'`, "p,l", "q"},
	} {
		t.Run(name, func(t *testing.T) {
			places := placesAfter(t, c.script)
			for names, want := range map[string]bool{c.held: true, c.free: false} {
				for name := range strings.SplitSeq(names, ",") {
					mode := cmp.Or(map[byte]git.Mode{'*': git.Executable, '@': git.Symlink}[name[len(name)-1]], git.File)
					if reason := places.Reason(strings.TrimRight(name, "*@"), mode); (reason != "") != want {
						t.Errorf("%s: got the reason %q, want held to be %t", name, reason, want)
					}
				}
			}
		})
	}
}

func TestEverythingIsHeldPastTheLimitOfTheSearch(t *testing.T) {
	places := placesAfter(t, fmt.Sprintf(`put .envrc '. ./large.md'; echo >large.md; truncate -s %d large.md`, maxCallerBytes))
	if reason := places.Reason("main.c", git.File); !strings.Contains(reason, "too many files") {
		t.Errorf("got the reason %q", reason)
	}
}
