package workspace

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git"
)

// Project is the user's folder: a git working tree, or any other folder.
type Project struct {
	// Root is the top folder, with links resolved.
	Root string
	// Subfolder is where the user stands, relative to Root.
	Subfolder string
	// GitDir is empty for a folder that is no repository.
	GitDir string
}

// Find returns the project that dir belongs to.
func Find(ctx context.Context, dir string) (Project, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return Project{}, fmt.Errorf("cannot find the project's folder: %w", err)
	}
	plain := Project{Root: dir, Subfolder: "."}
	if p, ok := findQuickly(dir); ok {
		return p, nil
	}
	repo := git.User(ctx, dir)
	root, err := repo.Output("rev-parse", "--show-toplevel")
	if failed, ok := errors.AsType[*git.Error](err); ok {
		switch {
		case strings.Contains(failed.Stderr, "not a git repository (or any"):
			return plain, nil
		case strings.Contains(failed.Stderr, "must be run in a work tree"):
			return Project{}, failure.Hint(fmt.Errorf("%s is inside a git folder, not a working tree", untrusted.Name(dir)),
				"change to a folder that holds the project's files")
		}
	}
	if err != nil {
		return Project{}, err
	}
	p := Project{Root: fsutil.Real(root), Subfolder: "."}
	if p.GitDir, err = repo.Output("rev-parse", "--absolute-git-dir"); err != nil {
		return Project{}, err
	}
	// core.worktree can name any folder, and an agent may have written this repository.
	if os.Getenv("GIT_DIR") == "" && os.Getenv("GIT_WORK_TREE") == "" {
		if own, ok := Inner(ctx, p.Root); !ok || own.GitDir != p.GitDir || !fsutil.Within(dir, p.Root) {
			return Project{}, failure.Hint(fmt.Errorf("the repository %s claims the folder %s, whose own it is not", untrusted.Name(p.GitDir), untrusted.Name(p.Root)),
				"if that is meant, set GIT_WORK_TREE")
		}
	}
	if dir == p.Root || !fsutil.Within(dir, p.Root) {
		return p, nil
	}
	p.Subfolder = strings.TrimPrefix(dir[len(p.Root):], "/")
	// A repository of dotfiles does not make the home a project, and a folder that
	// its repository ignores would arrive empty.
	if p.holdsHome() {
		return plain, nil
	}
	if _, err := p.Repo(ctx).Filter("./"+p.Subfolder+"\x00", "check-ignore", "-z", "--stdin"); err == nil {
		return plain, nil
	}
	return p, nil
}

// At returns the project whose top folder is root.
func At(ctx context.Context, root string) (Project, error) {
	p, err := Find(ctx, root)
	if err == nil && p.Root != root {
		p = Project{Root: root, Subfolder: "."}
	}
	return p, err
}

// Inner returns the repository, such as a submodule, whose working tree is root.
func Inner(ctx context.Context, root string) (Project, bool) {
	gitDir, err := git.UserAt(ctx, root+"/.git", root).Output("rev-parse", "--absolute-git-dir")
	return Project{Root: root, Subfolder: ".", GitDir: gitDir}, err == nil
}

// Check refuses a project that holds everything its user has.
func (p Project) Check() error {
	if p.holdsHome() {
		return failure.Hint(fmt.Errorf("%s holds your whole home folder, so it cannot be the project", untrusted.Name(p.Root)),
			"change to the project's own folder")
	}
	return nil
}

func (p Project) holdsHome() bool { return fsutil.Within(fsutil.Real(xdg.Home()), p.Root) }

// Repo returns the project's repository, run from its top folder.
func (p Project) Repo(ctx context.Context) git.Repo {
	if p.GitDir == "" {
		return git.User(ctx, p.Root)
	}
	return git.UserAt(ctx, p.GitDir, p.Root)
}

// GitPath returns where the repository keeps name, such as "objects". In a
// linked working tree that is not under GitDir.
func (p Project) GitPath(ctx context.Context, name string) (string, error) {
	return p.Repo(ctx).Output("rev-parse", "--path-format=absolute", "--git-path", name)
}

// CommonDir returns the git folder that all working trees of the repository share.
func (p Project) CommonDir() string {
	content, err := os.ReadFile(filepath.Join(p.GitDir, "commondir"))
	if err != nil {
		return p.GitDir
	}
	dir := strings.TrimRight(string(content), "\r\n")
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(p.GitDir, dir)
	}
	return dir
}

// Lister returns a repository that applies the user's ignore rules to the
// project. A project that has none borrows the git folder of store.
func (p Project) Lister(ctx context.Context, store git.Store) git.Repo {
	if p.GitDir == "" {
		return git.UserAt(ctx, store.Dir, p.Root)
	}
	return p.Repo(ctx)
}

// Setting is one entry of the user's git configuration.
type Setting struct{ Key, Value, Origin string }

// Settings returns the git configuration that applies to the project, in the order read.
func (p Project) Settings(ctx context.Context) ([]Setting, error) {
	out, err := p.Repo(ctx).Without("GIT_CONFIG").Output("config", "--list", "-z", "--show-origin")
	records := strings.Split(out, "\x00")
	var settings []Setting
	for i := 0; i+1 < len(records); i += 2 {
		origin, fromFile := strings.CutPrefix(records[i], "file:")
		key, value, hasValue := strings.Cut(records[i+1], "\n")
		switch {
		case !fromFile && (key == "core.hookspath" || key == "core.fsmonitor"):
			continue // our own, from git.User
		case !hasValue:
			value = "true"
		}
		settings = append(settings, Setting{key, value, origin})
	}
	return settings, err
}

// ignoreRules returns the user's ignore rules that live outside the project's files.
func (p Project) ignoreRules(ctx context.Context, settings []Setting) (string, error) {
	files := []string{filepath.Join(xdg.ConfigHome(), "git/ignore")}
	for _, s := range settings {
		if s.Key == "core.excludesfile" {
			files[0] = p.Absolute(s.Value)
		}
	}
	if p.GitDir != "" {
		own, err := p.GitPath(ctx, "info/exclude")
		if err != nil {
			return "", err
		}
		files = append(files, own)
	}
	var rules strings.Builder
	for _, file := range files {
		content, _ := os.ReadFile(file) // as in git, a file that cannot be read holds no rule
		rules.WriteString(strings.TrimPrefix(string(content), "\ufeff") + "\n")
	}
	return rules.String(), nil
}

// Absolute resolves a path from the git configuration.
func (p Project) Absolute(path string) string {
	if path = xdg.Expand(path); filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(p.Root, path)
}
