package worktree

import (
	"encoding/json"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/notes"
	"qubicle/vm-side/git/snapshot"
)

// maxNotes keeps a Work within what the caller reads.
const maxNotes = 512 << 10

// readRefs returns a Work that describes the agent's HEAD and other refs.
func (c Collection) readRefs(agent git.Repo) (work runproto.Work) {
	if !c.Manifest.Repository {
		return work
	}
	head, _ := agent.Output("rev-parse", "--quiet", "--verify", "HEAD^{commit}") // it may have no repository
	if head != c.Manifest.Head {
		work.Head = head
	}
	if branch, _ := agent.Output("symbolic-ref", "--quiet", "HEAD"); runproto.PlainRef(branch) {
		work.Branch = branch
	}
	work.Refs, work.LeftOut = otherRefs(agent, head, c.Manifest.Shared)
	work.Stopped = git.IsStopped(c.Workspace + "/.git")
	if work.Stopped {
		work.Merging, _ = agent.Output("rev-parse", "--quiet", "--verify", "MERGE_HEAD")
		stopped, err := notes.Read(agent, c.Workspace+"/.git", maxNotes)
		if encoded, _ := json.Marshal(stopped); err == nil && len(encoded) <= maxNotes {
			work.Notes = stopped
		} else {
			work.LeftOut = append(work.LeftOut, "git's notes on the stopped merge or rebase")
		}
	}
	for _, submodule := range c.Manifest.Submodules {
		if stash := string(submodule.Path) + "/.git/" + runproto.Stash; fsutil.Exists(c.Workspace + "/" + stash) {
			work.LeftOut = append(work.LeftOut, stash)
		}
	}
	return work
}

// otherRefs returns the agent's tags, its stash, and its branches that have commits which
// HEAD lacks, less the shared refs that are unchanged. It lists in leftOut the refs that cannot be sent to the host.
func otherRefs(agent git.Repo, head string, shared []runproto.Ref) (refs []runproto.Ref, leftOut []string) {
	const format = "--format=%(objectname) %(refname) %(objecttype)%(*objecttype)"
	branches := []string{"for-each-ref", format, "refs/heads/", runproto.Stash}
	if head != "" {
		branches = append(branches, "--no-merged="+head)
	}
	for _, args := range [][]string{branches, {"for-each-ref", format, "refs/tags/"}} {
		listing, _ := agent.Output(args...) // it may have no repository
		for line := range strings.Lines(listing) {
			switch fields := strings.Fields(line); {
			case len(fields) != 3 || slices.Contains(shared, runproto.Ref{Name: fields[1], ID: fields[0]}):
			case runproto.PlainRef(fields[1]) && strings.HasSuffix(fields[2], "commit") && len(refs) < runproto.MaxRefs:
				refs = append(refs, runproto.Ref{Name: fields[1], ID: fields[0]})
			case len(leftOut) < snapshot.MaxLeftOut:
				leftOut = append(leftOut, ".git/"+fields[1])
			}
		}
	}
	if slices.ContainsFunc(refs, func(r runproto.Ref) bool { return r.Name == runproto.Stash }) {
		if _, err := agent.Output("rev-parse", "--quiet", "--verify", runproto.Stash+"@{1}"); err == nil {
			leftOut = append(leftOut, "stash@{1}")
		}
	}
	return refs, leftOut
}
