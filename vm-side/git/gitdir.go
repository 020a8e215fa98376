package git

import (
	"os"
	"path/filepath"
	"strings"
)

// DirOf returns the git folder of the working tree at root, whose .git may be a file that names it.
func DirOf(root string) string { return follow(root, ".git", "gitdir: ", root+"/.git") }

// CommonDirOf returns the git folder that gitDir shares with the repository's other working trees.
func CommonDirOf(gitDir string) string { return follow(gitDir, "commondir", "", gitDir) }

// follow returns the path that the file dir/name holds after prefix, or else fallback.
func follow(dir, name, prefix, fallback string) string {
	if info, err := os.Stat(dir + "/" + name); err != nil || !info.Mode().IsRegular() {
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
