package git

import "strings"

// The limits of Linux on a path and on one name in it.
const (
	maxPath = 4095
	maxName = 255
)

// SafePath reports whether a tree may hold path with this mode: the path stays inside the
// project, and no file system would treat a part of it as .git. It refuses the same names
// as git fsck, so that a guest can leave out one such file instead of having its whole
// result rejected.
func SafePath(path string, mode Mode) bool {
	if len(path) > maxPath {
		return false
	}
	names := strings.Split(path, "/")
	for i, name := range names {
		if name == "" || name == "." || name == ".." || len(name) > maxName {
			return false
		}
		for piece := range strings.SplitSeq(name, `\`) {
			switch folded := Fold(piece); {
			case folded == ".git" || folded == "git~1":
				return false
			case isGitmodules(folded) && (i < len(names)-1 || !mode.Regular()):
				return false
			}
		}
	}
	return true
}

func isGitmodules(folded string) bool {
	return folded == ".gitmodules" || len(folded) == 8 && (strings.HasPrefix(folded, "gitmod~") || strings.HasPrefix(folded, "gi7eba~"))
}

// Fold returns the name that the most lenient file system would see: case, the
// characters that HFS+ ignores, and NTFS streams and trailing dots all dropped.
func Fold(name string) string {
	name, _, _ = strings.Cut(name, ":")
	return strings.TrimRight(strings.Map(func(r rune) rune {
		if 0x200c <= r && r <= 0x200f || 0x202a <= r && r <= 0x202e || 0x206a <= r && r <= 0x206f || r == 0xfeff {
			return -1
		}
		return r
	}, strings.ToLower(strings.ToUpper(name))), ". ")
}
