package git

import (
	"strings"
	"unicode/utf8"
)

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
	rest := len(path) + 1
	for name := range strings.SplitSeq(path, "/") {
		rest -= len(name) + 1
		if name == "" || name == "." || name == ".." || len(name) > maxName {
			return false
		}
		if isOrdinary(name) {
			continue
		}
		for piece := range strings.SplitSeq(name, `\`) {
			switch folded := Fold(piece); {
			case folded == ".git" || folded == "git~1":
				return false
			case isGitmodules(folded) && (rest > 0 || !mode.Regular()):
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
	if isASCII(name) {
		return strings.TrimRight(strings.ToLower(name), ". ")
	}
	return strings.TrimRight(strings.Map(func(r rune) rune {
		if 0x200c <= r && r <= 0x200f || 0x202a <= r && r <= 0x202e || 0x206a <= r && r <= 0x206f || r == 0xfeff {
			return -1
		}
		return r
	}, strings.ToLower(strings.ToUpper(name))), ". ")
}

// isOrdinary spares SafePath folding nearly all names. Those that it refuses have "gi" at or after their first letter.
func isOrdinary(name string) bool {
	rest := strings.TrimPrefix(name, ".")
	return isASCII(name) && !strings.Contains(name, `\`) && (len(rest) < 2 || !strings.EqualFold(rest[:2], "gi"))
}

func isASCII(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf })
}
