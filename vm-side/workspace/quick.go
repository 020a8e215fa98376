package workspace

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
)

// Starting git takes as long as starting the sandbox. qubicle exec runs for
// every command of an agent, so in the plainest cases it does without.

// findQuickly knows the top folder of an ordinary repository, and a folder with
// nothing like a repository at or above it.
func findQuickly(dir string) (Project, bool) {
	if gitVariableSet() {
		return Project{}, false
	}
	p := Project{Root: dir, Subfolder: "."}
	var stat unix.Stat_t
	if gitDir := filepath.Join(dir, ".git"); unix.Lstat(gitDir, &stat) == nil {
		p.GitDir = gitDir
		return p, stat.Mode&unix.S_IFMT == unix.S_IFDIR && int(stat.Uid) == os.Getuid() &&
			fsutil.Exists(gitDir+"/HEAD") && !mentions(gitDir+"/config", "worktree", "bare = true", "include")
	}
	for ; !fsutil.Exists(dir+"/.git") && !fsutil.Exists(dir+"/HEAD"); dir = filepath.Dir(dir) {
		if dir == "/" {
			return p, true
		}
	}
	return p, false
}

// MayMention reports whether the git configuration could hold any of words,
// which are in lower case, or name a program by its path. False is certain.
func (p Project) MayMention(words ...string) bool {
	files := []string{"/etc/gitconfig", xdg.ConfigHome() + "/git/config", xdg.Home() + "/.gitconfig"}
	if p.GitDir != "" {
		files = append(files, p.CommonDir()+"/config", p.GitDir+"/config.worktree")
	}
	// A git from elsewhere has its system file elsewhere, and a link may lead into the project.
	program, _ := exec.LookPath("git")
	return gitVariableSet() || program != "/usr/bin/git" && program != "/bin/git" || slices.ContainsFunc(files, func(file string) bool {
		return mentions(file, append(words, "include")...) || namesProgramByPath(file) || fsutil.Within(fsutil.Real(file), p.Root) && !fsutil.Within(file, p.Root+"/.git")
	})
}

// ProgramKeys are the last words of the configuration keys whose value git runs.
var ProgramKeys = []string{"clean", "smudge", "process", "textconv", "command", "driver", "sshcommand", "helper", "program"}

func namesProgramByPath(file string) bool {
	content, _ := os.ReadFile(file)
	for line := range strings.Lines(strings.ToLower(string(content))) {
		key, value, _ := strings.Cut(line, "=")
		if strings.ContainsAny(value, `/\`) && slices.ContainsFunc(ProgramKeys, func(word string) bool { return strings.Contains(key, word) }) {
			return true
		}
	}
	return false
}

func mentions(file string, words ...string) bool {
	content, _ := os.ReadFile(file)
	text := strings.ToLower(string(content))
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

// gitVariableSet reports whether the environment could move the repository or its configuration.
func gitVariableSet() bool {
	return slices.ContainsFunc(os.Environ(), func(entry string) bool {
		return slices.ContainsFunc([]string{"GIT_DIR=", "GIT_WORK_TREE=", "GIT_COMMON_DIR=", "GIT_CONFIG", "GIT_CEILING"},
			func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
	})
}
