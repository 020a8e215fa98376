package git

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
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

// AddShallow adds to the commits at which a history stops, while git may be reading it.
func AddShallow(gitDir string, commits []string) error {
	path := filepath.Join(gitDir, "shallow")
	text, _ := os.ReadFile(path) // a whole history has no such file
	all := strings.Fields(string(text))
	if !slices.ContainsFunc(commits, func(id string) bool { return !slices.Contains(all, id) }) {
		return nil
	}
	all = slices.Compact(slices.Sorted(slices.Values(append(all, commits...))))
	return fsutil.WriteAtomic(path, []byte(strings.Join(all, "\n")+"\n"))
}
