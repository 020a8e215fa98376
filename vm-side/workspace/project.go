package workspace

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git"
	"qubicle/vm-side/trust"
)

// Project is the user's folder: a git working tree, or any other folder.
type Project struct {
	// Root is the top folder, with links resolved.
	Root string
	// Subfolder is where the user stands, relative to Root.
	Subfolder string
	// GitDir is empty for a folder that is no repository.
	GitDir string
	// Distrusted, if not nil, says why a repository around the user's folder was passed over.
	Distrusted error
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
	switch {
	case p.GitDir != "":
		return git.UserAt(ctx, p.GitDir, p.Root)
	case p.Distrusted != nil: // git must not find that repository by itself
		return git.User(ctx, p.Root).With("GIT_DIR=" + os.DevNull)
	}
	return git.User(ctx, p.Root)
}

// GitPath returns where the repository keeps name, such as "objects". In a
// linked working tree that is not under GitDir.
func (p Project) GitPath(ctx context.Context, name string) (string, error) {
	return p.Repo(ctx).Output("rev-parse", "--path-format=absolute", "--git-path", name)
}

// CommonDir returns the git folder that all working trees of the repository share.
func (p Project) CommonDir() string { return commonDir(p.GitDir) }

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

// Settings returns the git configuration that applies to the project, in the order
// read. It refuses a configuration that includes a file which a sandbox made.
func (p Project) Settings(ctx context.Context) ([]Setting, error) {
	out, err := p.Repo(ctx).Without("GIT_CONFIG").Output("config", "--list", "-z", "--show-origin")
	if err != nil {
		return nil, err
	}
	settings, checked := parseSettings(out), map[string]bool{"": true}
	for _, s := range settings {
		if checked[s.Origin] {
			continue
		}
		checked[s.Origin] = true
		if err := trust.Check(p.Absolute(s.Origin)); err != nil {
			return nil, fmt.Errorf("git reads a file as configuration, and %w", err)
		}
	}
	return settings, nil
}

// parseSettings reads the output of git config --list -z --show-origin. Origin is
// empty for a setting that comes from no file.
func parseSettings(out string) []Setting {
	records := strings.Split(out, "\x00")
	var settings []Setting
	for i := 0; i+1 < len(records); i += 2 {
		origin, fromFile := strings.CutPrefix(records[i], "file:")
		key, value, hasValue := strings.Cut(records[i+1], "\n")
		if !fromFile && (key == "core.hookspath" || key == "core.fsmonitor") {
			continue // our own, from git.User
		}
		if !fromFile {
			origin = ""
		}
		if !hasValue {
			value = "true"
		}
		settings = append(settings, Setting{key, value, origin})
	}
	return settings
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
		if err := trust.CheckLinks(file); err != nil {
			return "", fmt.Errorf("core.excludesFile: %w", err)
		}
		content, _ := os.ReadFile(file) // as in git, a file that cannot be read holds no rule
		rules.WriteString(strings.TrimPrefix(string(content), "\ufeff") + "\n")
	}
	return rules.String(), nil
}

// Absolute resolves a path from the git configuration.
func (p Project) Absolute(path string) string {
	path = xdg.Expand(path)
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(p.Root, path)
}
