package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/sandbox/trust"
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
	p, plain, err := discover(ctx, dir)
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

// discover searches dir and its parents for a repository as git does, but skips those that
// a sandbox may have created. It returns the first repository, and a plain-folder project
// for the caller to use if there is none or it is unsuitable.
func discover(ctx context.Context, dir string) (found, plain Project, err error) {
	plain = Project{Root: dir, Subfolder: "."}
	if os.Getenv("GIT_DIR") != "" || os.Getenv("GIT_WORK_TREE") != "" {
		found, err = namedByEnvironment(ctx, dir)
		return found, plain, err
	}
	for folder := range searchedFolders(dir) {
		found, err = Inner(folder)
		if errors.Is(err, ErrNoRepository) && isGitDir(folder) {
			err = cmp.Or(trust.Check(folder+"/HEAD"), insideGitDir(dir))
		}
		switch {
		case err == nil:
			return found, plain, found.checkWorkTree(ctx)
		case errors.Is(err, ErrNoRepository):
		case !errors.Is(err, trust.ErrPlanted):
			return Project{}, plain, err
		case plain.Distrusted == nil:
			plain.Root, plain.Distrusted = folder, err
			plain.Subfolder, _ = filepath.Rel(folder, dir)
		}
	}
	return Project{}, plain, nil
}

// searchedFolders yields dir and the folders above it, as far as git would look.
func searchedFolders(dir string) iter.Seq[string] {
	var ceilings []string
	for _, ceiling := range filepath.SplitList(os.Getenv("GIT_CEILING_DIRECTORIES")) {
		if filepath.IsAbs(ceiling) {
			ceilings = append(ceilings, fsutil.Real(ceiling))
		}
	}
	across := slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(os.Getenv("GIT_DISCOVERY_ACROSS_FILESYSTEM")))
	return func(yield func(string) bool) {
		for folder := dir; yield(folder) && folder != "/"; folder = filepath.Dir(folder) {
			parent := filepath.Dir(folder)
			if slices.Contains(ceilings, parent) || !across && stat(parent).Dev != stat(folder).Dev {
				return
			}
		}
	}
}

// stat returns zeros for a path that cannot be reached.
func stat(path string) (info unix.Stat_t) {
	_ = unix.Stat(path, &info)
	return info
}

func insideGitDir(dir string) error {
	return failure.Hint(fmt.Errorf("%s is inside a git folder, not a working tree", untrusted.Name(dir)),
		"change to a folder that holds the project's files")
}

// namedByEnvironment lets git interpret the variables with which the user has chosen a repository.
func namedByEnvironment(ctx context.Context, dir string) (Project, error) {
	repo := git.User(ctx, dir)
	root, err := repo.Output("rev-parse", "--show-toplevel")
	if err != nil {
		return Project{}, failure.Hint(err, "correct or unset GIT_DIR and GIT_WORK_TREE")
	}
	gitDir, err := repo.Output("rev-parse", "--absolute-git-dir")
	if err != nil {
		return Project{}, err
	}
	return Project{Root: fsutil.Real(root), Subfolder: ".", GitDir: gitDir}, checkGitDir(gitDir)
}

// checkWorkTree refuses a repository that git itself would refuse, or would use with
// another working tree. Starting git takes as long as starting a sandbox, so this runs git
// only if the repository's owner, location or configuration is unusual.
func (p Project) checkWorkTree(ctx context.Context) error {
	owned := int(stat(p.Root).Uid) == os.Getuid() && int(stat(p.GitDir).Uid) == os.Getuid()
	if owned && p.GitDir == p.Root+"/.git" && !gitVariableSet() && !mentions(p.GitDir+"/config", "worktree", "bare = true", "include") {
		return nil
	}
	root, err := git.User(ctx, p.Root).Output("rev-parse", "--show-toplevel")
	switch {
	case err != nil && strings.Contains(err.Error(), "must be run in a work tree"):
		return insideGitDir(p.Root)
	case err == nil && fsutil.Real(root) != p.Root:
		return failure.Hint(fmt.Errorf("the repository %s has its working tree at %s, not here", untrusted.Name(p.GitDir), untrusted.Name(root)),
			"if that is meant, set GIT_WORK_TREE")
	}
	return err
}

// At returns the project whose top folder is root.
func At(ctx context.Context, root string) (Project, error) {
	p, err := Find(ctx, root)
	if err == nil && p.Root != root {
		p = Project{Root: root, Subfolder: ".", Distrusted: p.Distrusted}
	}
	return p, err
}

// ErrNoRepository means that a folder has no .git, or one that git would pass over.
var ErrNoRepository = errors.New("no git repository")

// Inner returns the user's own repository, such as a submodule, whose working tree is root.
func Inner(root string) (Project, error) {
	if !fsutil.Exists(root + "/.git") {
		return Project{}, ErrNoRepository
	}
	if err := CheckRepository(root); err != nil {
		return Project{}, err
	}
	gitDir := gitDirOf(root)
	switch {
	case isGitDir(gitDir):
		return Project{Root: root, Subfolder: ".", GitDir: fsutil.Real(gitDir)}, nil
	case stat(root+"/.git").Mode&unix.S_IFMT != unix.S_IFREG:
		return Project{}, ErrNoRepository
	}
	return Project{}, failure.Hint(fmt.Errorf("%s leads to no git repository", untrusted.Name(root+"/.git")),
		"if the main repository has moved, run git worktree repair %s in it; otherwise delete that file", untrusted.Shell(root))
}

func isGitDir(dir string) bool {
	return git.LooksBare(func(name string) bool { return fsutil.Exists(dir + "/" + name) })
}

// CheckRepository returns nil if no sandbox has created root/.git or the git folders that
// it points to, and no running sandbox could create them.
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
	// A pointer such as "dir/../.." would lead elsewhere once a sandbox replaced dir with a
	// link.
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
	if stat(dir+"/"+name).Mode&unix.S_IFMT != unix.S_IFREG {
		return fallback
	}
	content, _ := os.ReadFile(dir + "/" + name)
	path, found := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), prefix)
	switch {
	case !found || path == "":
		return fallback
	case filepath.IsAbs(path):
		return path
	}
	return dir + "/" + path // not cleaned, because "link/.." is the parent of the link's target
}
