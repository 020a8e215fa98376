package git

import (
	"os"
	"path/filepath"
	"strings"
)

// WriteShallow records the commits at which the history of the repository at gitDir stops.
func WriteShallow(gitDir string, commits []string) error {
	path := filepath.Join(gitDir, "shallow")
	if len(commits) == 0 {
		return os.RemoveAll(path)
	}
	return os.WriteFile(path, []byte(strings.Join(commits, "\n")+"\n"), 0o666)
}

// LooksBare reports whether a folder has the entries by which git recognises a git folder.
func LooksBare(has func(name string) bool) bool {
	return has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}
