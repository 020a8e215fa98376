package worktree

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/fsutil"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/notes"
	"qubicle/vm-side/git/snapshot"
)

// maxNotes keeps a Work within what the caller reads.
const maxNotes = 12 << 20

// readRefs returns a Work that describes the agent's HEAD and other refs.
func (c Collection) readRefs(ctx context.Context, agent git.Repo) (work runproto.Work) {
	if !c.Manifest.Repository {
		return work
	}
	head, branch, _ := agent.Head() // it may have no repository
	if head != c.Manifest.Head {
		work.Head = head
	}
	if branch != "" {
		work.Branch = c.plainName(branch)
	}
	work.Stopped = git.IsStopped(c.Workspace + "/.git")
	if work.Stopped {
		work.Merging, _ = agent.Output("rev-parse", "--quiet", "--verify", "MERGE_HEAD")
		stopped, err := notes.Read(agent, c.Workspace+"/.git", maxNotes, "patch") // git only shows that file
		if encoded, _ := json.Marshal(stopped); err == nil && len(encoded) <= maxNotes {
			work.Notes = stopped
		} else {
			work.LeftOut = append(work.LeftOut, "git's notes on the stopped merge or rebase")
		}
	}
	c.addRefs(&work, agent, head)
	removed, _ := os.ReadFile(filepath.Join(c.Store, removedName)) // only a sync writes it
	work.LeftOut = slices.Concat(work.LeftOut, c.leftInSubmodules(ctx, nil), strings.FieldsFunc(string(removed), isNUL))
	return work
}

// removedName is the file in the store that has what was left in the submodules that a sync has removed.
const removedName = "removed"

// leftInSubmodules describes the commits that will not come back from the submodules, other than those in except.
func (c Collection) leftInSubmodules(ctx context.Context, except []runproto.Submodule) (left []string) {
	for _, submodule := range c.Manifest.Submodules {
		if slices.ContainsFunc(except, func(s runproto.Submodule) bool { return s.Path == submodule.Path }) {
			continue
		} else if where := otherCommits(ctx, c.Workspace+"/"+string(submodule.Path)); where != "" {
			left = append(left, string(submodule.Path)+"/.git/"+where)
		}
	}
	return left
}

// otherCommits says where the submodule at root has new commits that its HEAD lacks, if it has any.
func otherCommits(ctx context.Context, root string) string {
	gitDir := git.DirOf(root)
	log, _ := os.ReadFile(gitDir + "/logs/HEAD") // without one, git is asked
	if isAsSent := bytes.Count(log, []byte("\n")) == 1 && !fsutil.Exists(gitDir+"/logs/refs"); isAsSent {
		return ""
	}
	sent, _ := os.ReadFile(gitDir + "/shallow") // which has those of earlier syncs too
	known := strings.Join(git.Excluding(append(strings.Fields(string(sent)), "HEAD")...), "\n") + "\n"
	hasAny := func(tips string) bool {
		other, err := git.UserAt(ctx, gitDir, root).Filter(known, "rev-list", "--max-count=1", tips, "--stdin")
		return other != "" || err != nil && fsutil.Exists(root+"/.git") // a repository that git cannot read may have anything
	}
	switch {
	case !hasAny("--reflog") && !hasAny("--all"):
		return ""
	case bytes.Contains(log, []byte("\tcheckout: ")) || hasAny("--all"):
		return "refs/ (a stash, or commits that HEAD has left)"
	}
	return "logs/ (commits that were rewritten)"
}

// addRefs adds the agent's stashes, its tags, and its branches that have commits which HEAD lacks, less the
// shared refs that are unchanged. It lists in LeftOut the refs that cannot be sent to the host.
func (c Collection) addRefs(work *runproto.Work, agent git.Repo, head string) {
	add := func(name, id string, isCommit bool) {
		if slices.Contains(c.Manifest.Shared, runproto.Ref{Name: name, ID: id}) {
			return
		}
		ref := runproto.Ref{Name: c.plainName(name), ID: id}
		for n := 2; !slices.Contains(work.Refs, ref) && slices.ContainsFunc(work.Refs, func(other runproto.Ref) bool { return other.Name == ref.Name }); n++ {
			ref.Name = fmt.Sprint(c.plainName(name), "-", n)
		}
		switch {
		case slices.Contains(work.Refs, ref):
		case isCommit && len(work.Refs) < runproto.MaxRefs:
			work.Refs = append(work.Refs, ref)
		case isCommit && len(work.LeftOut) < snapshot.MaxLeftOut:
			work.LeftOut = append(work.LeftOut, fmt.Sprintf(".git/%s (past the limit of %d refs)", name, runproto.MaxRefs))
		case len(work.LeftOut) < snapshot.MaxLeftOut:
			work.LeftOut = append(work.LeftOut, ".git/"+name)
		}
	}
	for name, id := range c.stashes(agent) {
		add(name, id, true)
	}
	const format = "--format=%(objectname) %(refname) %(objecttype)%(*objecttype)"
	listings := [][]string{{"for-each-ref", format, "refs/heads/"}, {"for-each-ref", format, "refs/tags/"}}
	if c.Staged {
		listings = listings[:1]
	} else if head != "" && !notes.IsRebase(work.Notes) { // a rebase ends by moving branches that it must find unchanged
		listings[0] = append(listings[0], "--no-merged="+head)
	}
	answers := make([]string, len(listings))
	var reading sync.WaitGroup
	for i, args := range listings {
		reading.Go(func() { answers[i], _ = agent.Output(args...) }) // it may have no repository
	}
	reading.Wait()
	for _, listing := range answers {
		for line := range strings.Lines(listing) {
			if fields := strings.Split(strings.TrimSuffix(line, "\n"), " "); len(fields) == 3 {
				add(fields[1], fields[0], strings.HasSuffix(fields[2], "commit"))
			}
		}
	}
}

// stashes yields a name and a commit for each stash, and for the one that a stopped merge or rebase has made.
func (c Collection) stashes(agent git.Repo) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		listing := ""
		if gitDir := c.Workspace + "/.git/"; fsutil.Exists(gitDir + "logs/" + runproto.Stash) {
			listing, _ = agent.Output("rev-list", "--walk-reflogs", runproto.Stash, "--") // it may be empty
		}
		ids := strings.Fields(listing)
		for _, name := range []string{"MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"} {
			if fsutil.Exists(c.Workspace + "/.git/" + name) {
				text, _ := os.ReadFile(c.Workspace + "/.git/" + name) // the host checks what it names
				ids = append(ids, strings.TrimSpace(string(text)))
			}
		}
		for i, id := range ids {
			name := fmt.Sprint(runproto.StashPrefix, i)
			if i == 0 && listing != "" && !c.Staged {
				name = runproto.Stash
			}
			if !yield(name, id) {
				return
			}
		}
	}
}

// plainName returns the name under which the host accepts a ref.
func (c Collection) plainName(name string) string {
	if c.Manifest.AllowsRef(name) {
		return name
	}
	parts := strings.Split(untrusted.Clip(name, 190), "/")
	for i, part := range parts {
		parts[i] = strings.Map(func(r rune) rune {
			if !syntax.Alphanumeric.Matches(string(r)) && (r != '-' || part[0] == '-') {
				return '_'
			}
			return r
		}, cmp.Or(part, "_"))
	}
	return strings.Join(parts, "/")
}
