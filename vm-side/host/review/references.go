package review

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/programs"
)

// References has the paths in a project that the host runs or loads because a
// configuration or a link refers to them, whatever their names. Paths maps each to the
// reason.
type References struct {
	root  string
	Paths map[string]string
	// ForGit has those of Paths that git itself reads or runs.
	ForGit []string
	// hooks has the absolute paths of git's hooks and hook folders.
	hooks []string
}

// NewReferences returns an empty set for the project at root.
func NewReferences(root string) References {
	return References{root: root, Paths: map[string]string{}}
}

// Reason returns why a change to name affects a referenced path, or "" if it does not.
func (r References) Reason(name string) string {
	for referenced, reason := range r.Paths {
		if fsutil.Overlap(name, referenced) {
			return reason
		}
	}
	return ""
}

// FindReferences finds the hook folder and included files that the git configuration
// names, our own files, and the targets of hooks and held names that are links.
// It keeps those that lie under root.
func FindReferences(ctx context.Context, proj project.Project, root string) (References, error) {
	var settings []project.Setting
	if proj.MayMention("hookspath", "fsmonitor") {
		var err error
		settings, err = proj.Settings(ctx)
		if err != nil {
			return References{}, err
		}
	}
	r := NewReferences(root)
	var hooks []string
	if proj.GitDir != "" {
		hooks = append(hooks, proj.CommonDir()+"/hooks")
		r.Add(proj.GitDir, "it is the git folder")
	}
	for _, s := range settings {
		origin := proj.Absolute(s.Origin)
		r.Add(origin, "git reads it as configuration")
		switch {
		case s.Key == "core.hookspath":
			hooks = append(hooks, proj.Absolute(s.Value))
		case strings.HasPrefix(s.Key, "include") && strings.HasSuffix(s.Key, ".path"):
			if included := xdg.Expand(s.Value); filepath.IsAbs(included) {
				r.Add(included, "git reads it as configuration")
			} else {
				r.Add(filepath.Join(filepath.Dir(origin), included), "git reads it as configuration")
			}
		case s.Key == "core.fsmonitor" && strings.Contains(s.Value, "/"):
			r.Add(proj.Absolute(s.Value), "git status runs it")
		case slices.Contains(project.ProgramKeys, s.Key[strings.LastIndexByte(s.Key, '.')+1:]):
			for _, word := range ShellWords(s.Value) {
				if strings.Contains(word, "/") && fsutil.Exists(proj.Absolute(word)) {
					r.Add(proj.Absolute(word), "your git configuration runs it")
				}
			}
		}
	}
	for _, dir := range hooks {
		if dir == proj.Root {
			for _, name := range hookNames {
				r.Add(filepath.Join(dir, name), "git hooks run it")
				r.hooks = append(r.hooks, filepath.Join(dir, name))
			}
			continue
		}
		r.addWithLinks(dir, "git hooks run it")
		r.hooks = append(r.hooks, dir)
	}
	r.ForGit = slices.Collect(maps.Keys(r.Paths))
	if self, err := os.Executable(); err == nil {
		for _, name := range []string{filepath.Base(self), programs.Guest, programs.Gateway} {
			r.Add(filepath.Join(filepath.Dir(self), name), "it is the qubicle program")
		}
	}
	r.Add(config.Paths()[0], "it configures qubicle")
	r.Add(xdg.State(), "qubicle keeps its runs there")
	entries, err := os.ReadDir(proj.Root)
	for _, entry := range entries {
		if reason := HeldName(entry.Name()); reason != "" {
			r.addWithLinks(filepath.Join(proj.Root, entry.Name()), reason)
		}
	}
	return r, err
}

// ShellWords splits a command line well enough to find the paths in it.
func ShellWords(line string) []string {
	var words []string
	for i, part := range strings.Split(strings.NewReplacer(`'`, `"`, "$HOME/", "~/").Replace(strings.TrimPrefix(line, "!")), `"`) {
		if quoted := i%2 == 1; quoted {
			words = append(words, part)
		}
		words = append(words, strings.Fields(part)...)
	}
	return words
}

// hookNames are the hooks that git runs in a repository with a working tree.
var hookNames = []string{
	"applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
	"commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "post-rewrite",
	"reference-transaction", "pre-auto-gc", "post-index-change", "sendemail-validate",
}

// Add records the file that an absolute path resolves to, and every link that it passes
// through.
func (r References) Add(path, reason string) {
	enter := func(p string) {
		if name, inside := strings.CutPrefix(p, r.root+"/"); inside && !fsutil.Within(name, ".git") {
			r.Paths[name] = reason
		}
	}
	enter(fsutil.Resolve(path, func(step string) {
		if _, err := os.Readlink(step); err == nil {
			enter(step)
		}
	}))
}

func (r References) addWithLinks(path, reason string) {
	r.Add(path, reason)
	entries, _ := os.ReadDir(path) // it need not be a folder
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink != 0 {
			r.Add(filepath.Join(path, entry.Name()), reason)
		}
	}
}
