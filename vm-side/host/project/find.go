package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
		if errors.Is(err, ErrNoRepository) && folder == dir && fsutil.Exists(dir+"/.git/HEAD") && ownedByUser(dir+"/.git") {
			// The user's damaged repository in the current folder is not skipped, so that
			// git reports the damage when a command needs the repository.
			return Project{Root: dir, Subfolder: ".", GitDir: fsutil.Real(dir + "/.git")}, plain, nil
		}
		if errors.Is(err, ErrNoRepository) {
			err = cmp.Or(checkNotGitDir(folder, dir), err)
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

// checkNotGitDir returns an error if folder, which is dir or a parent of it, is
// itself a git folder. One that a sandbox created counts even with an invalid HEAD.
func checkNotGitDir(folder, dir string) error {
	if !hasGitEntries(folder) {
		return nil
	}
	if err := trust.Check(folder + "/HEAD"); err != nil || hasInvalidHead(folder) {
		return err
	}
	return insideGitDir(dir)
}

// searchedFolders yields dir and the folders above it, as far as git would look.
func searchedFolders(dir string) iter.Seq[string] {
	var ceilings []string
	resolve := fsutil.Real
	for _, ceiling := range filepath.SplitList(os.Getenv("GIT_CEILING_DIRECTORIES")) {
		if ceiling == "" { // git resolves no links in the entries after an empty one
			resolve = filepath.Clean
		} else if filepath.IsAbs(ceiling) {
			ceilings = append(ceilings, resolve(ceiling))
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

func ownedByUser(path string) bool { return int(stat(path).Uid) == os.Getuid() }

func insideGitDir(dir string) error {
	return failure.Hint(fmt.Errorf("%s is inside a git folder, not a working tree", untrusted.Name(dir)),
		"change to a folder that holds the project's files")
}

// namedByEnvironment lets git interpret the variables with which the user has chosen a repository.
func namedByEnvironment(ctx context.Context, dir string) (Project, error) {
	repo := git.User(ctx, dir)
	root, err := repo.Output("rev-parse", "--show-toplevel")
	if err != nil && strings.Contains(err.Error(), "not a git repository (or any") {
		return Project{}, nil // only GIT_WORK_TREE is set, and git's search found nothing
	}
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
	owned := ownedByUser(p.Root) && ownedByUser(p.GitDir)
	if owned && p.GitDir == p.Root+"/.git" && !gitVariableSet() && !mayChangeWorkTree(p.GitDir+"/config") {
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

// mayChangeWorkTree reports whether a configuration file could make a repository
// bare or move its working tree. It may return a false positive.
func mayChangeWorkTree(file string) bool {
	return mentions(strings.ReplaceAll(lowerCaseText(file), "bare = false", ""), "bare", "worktree", "include")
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
	gitDir := git.DirOf(root)
	switch {
	case isGitDir(gitDir):
		return Project{Root: root, Subfolder: ".", GitDir: fsutil.Real(gitDir)}, nil
	case stat(root+"/.git").Mode&unix.S_IFMT != unix.S_IFREG:
		return Project{}, ErrNoRepository
	}
	return Project{}, failure.Hint(fmt.Errorf("%s leads to no git repository", untrusted.Name(root+"/.git")),
		"if the main repository has moved, run git worktree repair %s in it; otherwise delete that file", untrusted.Shell(root))
}

func isGitDir(dir string) bool { return hasGitEntries(dir) && !hasInvalidHead(dir) }

func hasGitEntries(dir string) bool {
	return git.LooksBare(func(name string) bool { return fsutil.Exists(dir + "/" + name) })
}

// hasInvalidHead reports whether git would certainly reject dir because of its HEAD,
// which must name a ref or a commit. It reads only a regular file, since reading a
// named pipe would block.
func hasInvalidHead(dir string) bool {
	const idLength, headLength = 40, 255 // git reads no more of the file than this
	info, err := os.Lstat(dir + "/HEAD")
	if err != nil || !info.Mode().IsRegular() {
		return err == nil && info.IsDir()
	}
	f, err := os.OpenFile(dir+"/HEAD", os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer f.Close()
	head := make([]byte, headLength)
	if _, err := f.ReadAt(head, 0); err != nil && err != io.EOF {
		return false
	}
	if ref, isRef := strings.CutPrefix(string(head), "ref:"); isRef {
		return !strings.HasPrefix(strings.TrimSpace(ref), "refs/")
	}
	return !git.SHA1.IsID(strings.ToLower(string(head[:idLength])))
}

// CheckRepository returns nil if no sandbox has created root/.git or the git folders that
// it points to.
func CheckRepository(root string) error {
	if err := trust.Check(root + "/.git"); err != nil {
		return err
	}
	return checkGitDir(git.DirOf(root))
}

func checkGitDir(gitDir string) error {
	if err := trust.Check(gitDir); err != nil {
		return err
	}
	if common := git.CommonDirOf(gitDir); common != gitDir {
		return trust.Check(common)
	}
	return nil
}
