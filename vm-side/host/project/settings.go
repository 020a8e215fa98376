package project

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox/trust"
)

// Setting is one entry of the user's git configuration.
type Setting struct{ Key, Value, Origin string }

// IsTrue reports whether git takes a setting's value for true.
func IsTrue(value string) bool {
	number, _ := strconv.Atoi(value)
	return number != 0 || slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(value))
}

// Settings returns the git configuration that applies to the project, in the order
// read. It refuses a configuration that includes a file which a sandbox made.
func (p Project) Settings(ctx context.Context) ([]Setting, error) {
	records, err := p.Repo(ctx).Without("GIT_CONFIG").Remembered("config", "--list", "-z", "--show-origin")
	if err != nil {
		return nil, err
	}
	settings, checked := parseSettings(records), map[string]bool{"": true}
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
func parseSettings(records []string) []Setting {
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
func (p Project) ignoreRules(settings []Setting) (string, error) {
	files := []string{filepath.Join(xdg.ConfigHome(), "git/ignore")}
	for _, s := range settings {
		if s.Key == "core.excludesfile" {
			files[0] = p.Absolute(s.Value)
		}
	}
	if p.GitDir != "" {
		files = append(files, p.Repository()+"/info/exclude")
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

// MayMention reports, without running git, whether the git configuration could contain any
// of words or name a program by its path. The words must be in lower case. It may return a
// false positive, but never a false negative.
func (p Project) MayMention(words ...string) bool {
	files := []string{"/etc/gitconfig", xdg.ConfigHome() + "/git/config", xdg.Home() + "/.gitconfig"}
	if p.GitDir != "" {
		files = append(files, p.CommonDir()+"/config", p.GitDir+"/config.worktree")
	}
	// A git that is installed elsewhere reads another system file, and a configuration file
	// may be a link into the project.
	program, _ := exec.LookPath("git")
	return gitVariableSet() || program != "/usr/bin/git" && program != "/bin/git" || slices.ContainsFunc(files, func(file string) bool {
		text := lowerCaseText(file)
		return mentions(text, append(words, "include")...) || namesProgramByPath(text) || fsutil.Within(fsutil.Real(file), p.Root) && !fsutil.Within(file, p.Root+"/.git")
	})
}

// ProgramKeys are the last words of the configuration keys whose value git runs.
var ProgramKeys = []string{"clean", "smudge", "process", "textconv", "command", "driver", "sshcommand", "helper", "program"}

func namesProgramByPath(text string) bool {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, "="); strings.ContainsAny(value, `/\`) && mentions(key, ProgramKeys...) {
			return true
		}
	}
	return false
}

// lowerCaseText returns "" for a file that cannot be read.
func lowerCaseText(file string) string {
	content, _ := os.ReadFile(file)
	return strings.ToLower(string(content))
}

func mentions(text string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

// gitVariableSet reports whether the environment could move the repository or its configuration.
func gitVariableSet() bool {
	return slices.ContainsFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"GIT_DIR=", "GIT_WORK_TREE=", "GIT_COMMON_DIR=", "GIT_CONFIG", "GIT_CEILING"},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}
