// Package project finds the user's project, and packs what a guest may see of it.
package project

import (
	"context"
	"fmt"
	"os"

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
	// Subfolder is the user's current folder, relative to Root.
	Subfolder string
	// GitDir is empty if the project is not a git repository.
	GitDir string
	// Distrusted, if not nil, is the reason why a repository at or above the current folder
	// was skipped.
	Distrusted error
}

// Check refuses a project that contains the user's whole home folder.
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
	switch {
	case p.GitDir != "":
		return git.UserAt(ctx, p.GitDir, p.Root)
	case p.Distrusted != nil: // git must not find that repository by itself
		return git.User(ctx, p.Root).With("GIT_DIR=" + os.DevNull)
	}
	return git.User(ctx, p.Root)
}

// Objects returns the repository's object folder. In a linked working tree that is not under GitDir.
func (p Project) Objects() string { return fsutil.Real(p.CommonDir() + "/objects") }

// CommonDir returns the git folder that all working trees of the repository share.
func (p Project) CommonDir() string { return git.CommonDirOf(p.GitDir) }

// Repository returns the real path of CommonDir, or "" if the project is no repository.
func (p Project) Repository() string {
	if p.GitDir == "" {
		return ""
	}
	return fsutil.Real(p.CommonDir())
}

// Lister returns a repository that applies the user's ignore rules to the project. If the
// project is not a repository, it uses the git folder of store.
func (p Project) Lister(ctx context.Context, store git.Store) git.Repo {
	if p.GitDir == "" {
		return git.UserAt(ctx, store.Dir, p.Root)
	}
	return p.Repo(ctx)
}
