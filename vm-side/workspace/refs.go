package workspace

import (
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/syntax"
	"qubicle/vm-side/git"
)

// MaxRefs is how many branches and tags return besides HEAD.
const MaxRefs = 32

// Stash is the ref of the newest stash.
const Stash = "refs/stash"

// Ref is a branch, a tag or the stash.
type Ref struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// PlainRef reports whether name is a branch, a tag or the stash, spelt so that
// it is safe to print and to give to git.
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

// otherRefs returns the agent's tags, its stash, and its branches that hold
// commits which HEAD does not. It names those that cannot return.
func otherRefs(agent git.Repo, head string) (refs []Ref, leftOut []string) {
	const format = "--format=%(objectname) %(refname) %(objecttype)%(*objecttype)"
	branches := []string{"for-each-ref", format, "refs/heads/", Stash}
	if head != "" {
		branches = append(branches, "--no-merged="+head)
	}
	for _, args := range [][]string{branches, {"for-each-ref", format, "refs/tags/"}} {
		listing, _ := agent.Output(args...) // it may have no repository
		for line := range strings.Lines(listing) {
			switch fields := strings.Fields(line); {
			case len(fields) != 3:
			case PlainRef(fields[1]) && strings.HasSuffix(fields[2], "commit") && len(refs) < MaxRefs:
				refs = append(refs, Ref{fields[1], fields[0]})
			case len(leftOut) < maxLeftOut:
				leftOut = append(leftOut, ".git/"+fields[1])
			}
		}
	}
	if slices.ContainsFunc(refs, func(r Ref) bool { return r.Name == Stash }) {
		if _, err := agent.Output("rev-parse", "--quiet", "--verify", Stash+"@{1}"); err == nil {
			leftOut = append(leftOut, "stash@{1}")
		}
	}
	return refs, leftOut
}
