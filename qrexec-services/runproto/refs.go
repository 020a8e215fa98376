package runproto

import (
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/syntax"
)

// MaxRefs is how many branches and tags a guest may return in addition to HEAD.
const MaxRefs = 32

// Stash is the ref of the newest stash.
const Stash = "refs/stash"

// Ref is a branch, a tag or the stash.
type Ref struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// PlainRef reports whether name is a branch, a tag or the stash, and uses only characters
// that are safe to print and to pass to git.
func PlainRef(name string) bool {
	if name == Stash {
		return true
	}
	if len(name) > 200 || !strings.HasPrefix(name, "refs/heads/") && !strings.HasPrefix(name, "refs/tags/") || strings.Contains(name, "..") {
		return false
	}
	const first = syntax.Alphanumeric + "_"
	for part := range strings.SplitSeq(name, "/") {
		if !first.MatchesFirst(part) || !(first + ".+-").Matches(part) || strings.HasSuffix(part, ".") || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}

// RefsClash reports whether git cannot have both names, as with a and a/b.
func RefsClash(a, b string) bool { return fsutil.Overlap(a, b) }
