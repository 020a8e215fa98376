package project

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/sandbox/trust"
)

// newRepository creates the repository r with the subfolder a/b and one commit.
const newRepository = "git init -q r; mkdir -p r/a/b; git -C r commit -q --allow-empty -m first\n"

// setUp runs script after newRepository, and sets the variable in env. In env, @
// stands for the returned folder.
func setUp(t *testing.T, script, env string) string {
	top := gittest.Isolate(t)
	gittest.Shell(t, top, newRepository+script)
	if name, value, ok := strings.Cut(env, "="); ok {
		t.Setenv(name, strings.ReplaceAll(value, "@", top))
	}
	return top
}

func TestFindAgreesWithGit(t *testing.T) {
	// root is empty where git finds no repository.
	for name, c := range map[string]struct{ script, env, dir, root string }{
		"top folder":         {"", "", "r", "r"},
		"subfolder":          {"", "", "r/a/b", "r"},
		"through a link":     {"ln -s r/a l", "", "l", "r"},
		"detached HEAD":      {"git -C r checkout -q --detach", "", "r/a", "r"},
		"sha256":             {"git init -q --object-format=sha256 s; cd s; git commit -q --allow-empty -m a; git checkout -q --detach; mkdir d", "", "s/d", "s"},
		"no repository":      {"mkdir p", "", "p", ""},
		"linked worktree":    {"git -C r worktree add -q ../w; mkdir w/d", "", "w/d", "w"},
		"submodule":          {"git clone -q r s; git -C r -c protocol.file.allow=always submodule add -q ../s m", "", "r/m", "r/m"},
		"separate git dir":   {"git init -q --separate-git-dir=g s; mkdir s/d", "", "s/d", "s"},
		"linked .git":        {"mv r/.git g; ln -s ../g r/.git", "", "r/a", "r"},
		"empty .git":         {"mkdir r/a/.git", "", "r/a", "r"},
		"only an empty .git": {"mkdir -p p/.git", "", "p", ""},
		"invalid HEAD above": {"git init -q r/a; echo junk >r/a/.git/HEAD", "", "r/a/b", "r"},
		"git-like names":     {"cd r/a; mkdir objects refs; echo text >HEAD", "", "r/a/b", "r"},
		"ceiling":            {"", "GIT_CEILING_DIRECTORIES=@/r", "r/a/b", ""},
		"ceiling above":      {"", "GIT_CEILING_DIRECTORIES=@", "r/a/b", "r"},
		"ceiling here":       {"", "GIT_CEILING_DIRECTORIES=@/r/a", "r/a", "r"},
		"linked ceiling":     {"ln -s r l", "GIT_CEILING_DIRECTORIES=@/l", "r/a", ""},
		"unresolved ceiling": {"ln -s r l", "GIT_CEILING_DIRECTORIES=:@/l", "r/a", "r"},
		"GIT_DIR":            {"mkdir p", "GIT_DIR=@/r/.git", "p", "p"},
		"GIT_WORK_TREE":      {"", "GIT_WORK_TREE=@/r/a", "r/a/b", "r/a"},
		"only GIT_WORK_TREE": {"mkdir p", "GIT_WORK_TREE=@/p", "p", ""},
	} {
		t.Run(name, func(t *testing.T) {
			top := setUp(t, c.script, c.env)
			dir := filepath.Join(top, c.dir)
			want := Project{Root: dir, Subfolder: "."}
			answer := gittest.Shell(t, dir, "LC_ALL=C git rev-parse --show-toplevel --absolute-git-dir --show-prefix 2>&1 || true")
			if c.root != "" {
				lines := strings.Split(answer, "\n")
				if len(lines) != 3 || lines[0] != filepath.Join(top, c.root) {
					t.Fatalf("git printed %q", answer)
				}
				want = Project{Root: lines[0], GitDir: lines[1], Subfolder: filepath.Clean(lines[2])}
			} else if !strings.Contains(answer, "not a git repository (or any") {
				t.Fatalf("git printed %q", answer)
			}
			if got, err := Find(t.Context(), dir); err != nil || got != want {
				t.Errorf("got %+v, %v; want %+v", got, err, want)
			}
		})
	}
}

func TestFindRefuses(t *testing.T) {
	const inside, noWorkTree = "inside a git folder", "must be run in a work tree"
	for name, c := range map[string]struct{ script, env, dir, git, want string }{
		"dangling gitfile":   {"echo 'gitdir: gone' >r/a/.git", "", "r/a/b", "not a git repository:", "leads to no git repository"},
		"malformed gitfile":  {"echo junk >r/a/.git", "", "r/a", "invalid gitfile", "leads to no git repository"},
		"inside .git":        {"", "", "r/.git/refs", noWorkTree, inside},
		"bare repository":    {"git init -q --bare b", "", "b", noWorkTree, inside},
		"core.bare":          {"git -C r config core.bare yes", "", "r/a", noWorkTree, inside},
		"core.worktree":      {"mkdir elsewhere; git -C r config core.worktree ../../elsewhere", "", "r", "/elsewhere", "has its working tree at"},
		"GIT_DIR is missing": {"", "GIT_DIR=@/gone", "r", "not a git repository:", "correct or unset GIT_DIR"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := filepath.Join(setUp(t, c.script, c.env), c.dir)
			if answer := gittest.Shell(t, dir, "LC_ALL=C git rev-parse --show-toplevel 2>&1 || true"); !strings.Contains(answer, c.git) {
				t.Errorf("git printed %q, want %q", answer, c.git)
			}
			_, err := Find(t.Context(), dir)
			gittest.WantError(t, err, c.want)
		})
	}
}

func TestFindUsesASubfolderAlone(t *testing.T) {
	for name, c := range map[string]struct{ script, env string }{
		"ignored subfolder":   {"echo /a >r/.gitignore", ""},
		"repository in $HOME": {"", "HOME=@/r"},
	} {
		t.Run(name, func(t *testing.T) {
			top := setUp(t, c.script, c.env)
			if root := gittest.Shell(t, top+"/r/a/b", "git rev-parse --show-toplevel"); root != top+"/r" {
				t.Fatalf("git found %s", root)
			}
			if got, err := Find(t.Context(), top+"/r/a/b"); err != nil || got != (Project{Root: top + "/r/a/b", Subfolder: "."}) {
				t.Errorf("got %+v, %v", got, err)
			}
		})
	}
}

func TestADamagedRepositoryIsReported(t *testing.T) {
	p, err := Find(t.Context(), setUp(t, "rm -r r/.git/refs", "")+"/r")
	gittest.Must(t, err)
	_, err = p.Describe(t.Context())
	gittest.WantError(t, err, "not a git repository: '"+p.Root+"/.git'")
}

func TestFindSkipsAPlantedRepository(t *testing.T) {
	top := setUp(t, "git init -q r/a", "")
	gittest.Must(t, fsutil.Touch(fmt.Sprintf("%s/planted/%.16x", xdg.State(), sha256.Sum256([]byte(top+"/r/a/.git")))))
	got, err := Find(t.Context(), top+"/r/a/b")
	if err != nil || got.GitDir != top+"/r/.git" || got.Subfolder != "a/b" || !errors.Is(got.Distrusted, trust.ErrPlanted) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestTheHintRepairsAMovedRepository(t *testing.T) {
	top := setUp(t, "git -C r worktree add -q ../w; mv r moved", "")
	repair := "git worktree repair " + top + "/w"
	_, err := Find(t.Context(), top+"/w")
	gittest.WantError(t, err, repair)
	gittest.Shell(t, top+"/moved", repair)
	if got, err := Find(t.Context(), top+"/w"); err != nil || got.GitDir != top+"/moved/.git/worktrees/w" {
		t.Errorf("got %+v, %v", got, err)
	}
}
