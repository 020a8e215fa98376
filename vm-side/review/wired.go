package review

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/workspace"
)

// Wiring has the paths of a project, whatever their names, that its user has
// hooked up to something that runs them. Each comes with the reason.
type Wiring map[string]string

// Reason returns why a change to name would touch a wired path, or "".
func (w Wiring) Reason(name string) string {
	for wired, reason := range w {
		if fsutil.Within(name, wired) || fsutil.Within(wired, name) {
			return reason
		}
	}
	return ""
}

// Wired finds the hook folder and included files that the git configuration
// names, our own files, and the targets of hooks and held names that are links.
func Wired(ctx context.Context, project workspace.Project) (Wiring, error) {
	var settings []workspace.Setting
	if project.MayMention("hookspath", "fsmonitor") {
		var err error
		if settings, err = project.Settings(ctx); err != nil {
			return nil, err
		}
	}
	w := wirer{project.Root, Wiring{}}
	var hooks []string
	if project.GitDir != "" {
		hooks = append(hooks, filepath.Join(project.CommonDir(), "hooks"))
		w.add(project.GitDir, "it is the git folder")
	}
	for _, s := range settings {
		origin := project.Absolute(s.Origin)
		w.add(origin, "git reads it as configuration")
		switch {
		case s.Key == "core.hookspath":
			hooks = append(hooks, project.Absolute(s.Value))
		case strings.HasPrefix(s.Key, "include") && strings.HasSuffix(s.Key, ".path"):
			if included := xdg.Expand(s.Value); filepath.IsAbs(included) {
				w.add(included, "git reads it as configuration")
			} else {
				w.add(filepath.Join(filepath.Dir(origin), included), "git reads it as configuration")
			}
		case s.Key == "core.fsmonitor" && strings.Contains(s.Value, "/"):
			w.add(project.Absolute(s.Value), "git status runs it")
		}
	}
	for _, dir := range hooks {
		if dir == project.Root {
			for _, name := range hookNames {
				w.add(filepath.Join(dir, name), "git hooks run it")
			}
			continue
		}
		w.addWithLinks(dir, "git hooks run it")
	}
	w.add(config.Paths()[0], "it configures qubicle")
	w.add(xdg.State(), "qubicle keeps its runs there")
	entries, err := os.ReadDir(project.Root)
	for _, entry := range entries {
		if reason := HeldName(entry.Name()); reason != "" {
			w.addWithLinks(filepath.Join(project.Root, entry.Name()), reason)
		}
	}
	return w.found, err
}

// hookNames are the hooks that git runs in a repository with a working tree.
var hookNames = []string{
	"applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg",
	"commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "post-rewrite",
	"reference-transaction", "pre-auto-gc", "post-index-change", "sendemail-validate",
}

type wirer struct {
	root  string
	found Wiring
}

func (w wirer) add(path, reason string) {
	for _, p := range []string{path, fsutil.Real(path)} {
		if name, inside := strings.CutPrefix(p, w.root+"/"); inside && !fsutil.Within(name, ".git") {
			w.found[name] = reason
		}
	}
}

func (w wirer) addWithLinks(path, reason string) {
	w.add(path, reason)
	entries, _ := os.ReadDir(path) // it need not be a folder
	for _, entry := range entries {
		if entry.Type()&os.ModeSymlink != 0 {
			w.add(filepath.Join(path, entry.Name()), reason)
		}
	}
}
