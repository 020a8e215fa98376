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
	"qubicle/vm-side/git"
	"qubicle/vm-side/trust"
)

// This file is the only place that turns a folder of the host into a repository
// for git to use. A repository's configuration can run commands and name any file,
// so one that a sandbox may have made is treated as plain files.

// Find returns the project that dir belongs to.
func Find(ctx context.Context, dir string) (Project, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return Project{}, fmt.Errorf("cannot find the project's folder: %w", err)
	}
	start, plain, err := skipPlanted(dir)
	if err != nil {
		return Project{}, err
	}
	p, err := findRepository(ctx, start)
	if err != nil || p.GitDir == "" {
		return plain, err
	}
	p.Distrusted = plain.Distrusted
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

// skipPlanted returns the folder from which git can look for a repository without
// meeting a planted one. It also returns the project to use if git finds none.
func skipPlanted(dir string) (start string, plain Project, err error) {
	start, plain = dir, Project{Root: dir, Subfolder: "."}
	for next := dir; next != "/" && os.Getenv("GIT_DIR") == ""; next = filepath.Dir(next) {
		hasGit := fsutil.Exists(next + "/.git")
		switch {
		case hasGit:
			err = CheckRepository(next)
		case LooksBare(func(name string) bool { return fsutil.Exists(next + "/" + name) }):
			err = trust.Check(next + "/HEAD")
		default:
			continue
		}
		if !errors.Is(err, trust.ErrPlanted) {
			return start, plain, err
		}
		if plain.Distrusted == nil {
			plain.Root, plain.Distrusted = next, err
			plain.Subfolder, _ = filepath.Rel(next, dir)
		}
		start = filepath.Dir(next)
	}
	return start, plain, nil
}

// findRepository returns a Project with no GitDir if dir is in no repository.
func findRepository(ctx context.Context, dir string) (Project, error) {
	if p, ok := findQuickly(dir); ok {
		return p, p.checkOwn()
	}
	repo := git.User(ctx, dir)
	root, err := repo.Output("rev-parse", "--show-toplevel")
	if failed, ok := errors.AsType[*git.Error](err); ok {
		switch {
		case strings.Contains(failed.Stderr, "not a git repository (or any"):
			return Project{}, nil
		case strings.Contains(failed.Stderr, "must be run in a work tree"):
			return Project{}, failure.Hint(fmt.Errorf("%s is inside a git folder, not a working tree", untrusted.Name(dir)),
				"change to a folder that holds the project's files")
		}
	}
	if err != nil {
		return Project{}, err
	}
	p := Project{Root: fsutil.Real(root), Subfolder: "."}
	p.GitDir, err = repo.Output("rev-parse", "--absolute-git-dir")
	if err != nil {
		return Project{}, err
	}
	// core.worktree can name any folder.
	if os.Getenv("GIT_DIR") == "" && os.Getenv("GIT_WORK_TREE") == "" {
		own, err := Inner(ctx, p.Root)
		if errors.Is(err, trust.ErrPlanted) {
			return Project{}, err
		}
		if err != nil || own.GitDir != p.GitDir || !fsutil.Within(dir, p.Root) {
			return Project{}, failure.Hint(
				fmt.Errorf("the repository %s claims the folder %s, whose own it is not", untrusted.Name(p.GitDir), untrusted.Name(p.Root)),
				"if that is meant, set GIT_WORK_TREE")
		}
	}
	return p, p.checkOwn()
}

func (p Project) checkOwn() error {
	if p.GitDir == "" {
		return nil
	}
	return checkGitDir(p.GitDir)
}

// At returns the project whose top folder is root.
func At(ctx context.Context, root string) (Project, error) {
	p, err := Find(ctx, root)
	if err == nil && p.Root != root {
		p = Project{Root: root, Subfolder: ".", Distrusted: p.Distrusted}
	}
	return p, err
}

// Inner returns the user's own repository, such as a submodule, whose working tree is root.
func Inner(ctx context.Context, root string) (Project, error) {
	p, err := InnerUnverified(root)
	if err == nil {
		p.GitDir, err = p.Repo(ctx).Output("rev-parse", "--absolute-git-dir")
	}
	return p, err
}

// InnerUnverified is Inner without the git command that proves the repository
// is usable. It checks just as strictly that the repository is the user's own.
func InnerUnverified(root string) (Project, error) {
	if _, err := os.Lstat(root + "/.git"); err != nil {
		return Project{}, err
	}
	if err := CheckRepository(root); err != nil {
		return Project{}, err
	}
	return Project{Root: root, Subfolder: ".", GitDir: gitDirOf(root)}, nil
}

// CheckRepository returns nil if no sandbox has made the .git of the folder root
// or what that leads to, and none that is running could make them.
func CheckRepository(root string) error {
	if err := trust.Check(root + "/.git"); err != nil {
		return err
	}
	return checkGitDir(gitDirOf(root))
}

func checkGitDir(gitDir string) error {
	if err := trust.Check(gitDir); err != nil {
		return err
	}
	if common := commonDir(gitDir); common != gitDir {
		return trust.Check(common)
	}
	return nil
}

// IsRegisteredCheckout reports whether the .git file of root leads to a repository
// that is the user's own and that names root as its working tree. Such a file is
// what git worktree add or git submodule update writes, whoever wrote it.
func IsRegisteredCheckout(root string) bool {
	// A pointer such as a/../.. would lead elsewhere once a sandbox had made a a link.
	pointer, gitDir := strings.TrimPrefix(gitDirOf(root), root+"/"), filepath.Clean(gitDirOf(root))
	if pointer == ".git" || pointer != filepath.Clean(pointer) || checkGitDir(gitDir) != nil {
		return false
	}
	if back := follow(gitDir, "gitdir", "", ""); back != "" {
		return fsutil.Real(back) == root+"/.git"
	}
	workTree, err := git.User(context.Background(), "/").Output("config", "--file", gitDir+"/config", "core.worktree")
	return err == nil && fsutil.Real(gitDir+"/"+workTree) == root
}

func gitDirOf(root string) string { return follow(root, ".git", "gitdir: ", root+"/.git") }

func commonDir(gitDir string) string { return follow(gitDir, "commondir", "", gitDir) }

// follow returns the path that the file dir/name holds after prefix, or else fallback.
func follow(dir, name, prefix, fallback string) string {
	content, _ := os.ReadFile(dir + "/" + name) // it need not exist, and may be a folder
	path, found := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), prefix)
	switch {
	case !found || path == "":
		return fallback
	case filepath.IsAbs(path):
		return path
	}
	return dir + "/" + path // not cleaned, because link/.. is not where it seems to be
}

// LooksBare reports whether a folder that has the given names passes for a git folder.
func LooksBare(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
