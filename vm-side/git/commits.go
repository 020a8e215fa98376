package git

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// maxReplayed bounds the time that Replay takes.
const maxReplayed = 200

// TreeOfCommit returns the empty tree for no commit.
func (s Store) TreeOfCommit(commit string) (string, error) {
	if commit == "" {
		return s.Format.EmptyTree(), nil
	}
	return s.Output("rev-parse", "--verify", commit+"^{tree}")
}

// CommitMerge is the outcome of MergeCommits.
type CommitMerge struct {
	Merge
	// Trees are those of the three commits. Index turns an index of the agent's commit into that of the merge.
	Trees [3]string
	Index []string
}

// MergeCommits merges a commit of the user's into one of the agent's. Both have come from base.
func (s Store) MergeCommits(base, agents, users string) (m CommitMerge, err error) {
	for i, commit := range []string{base, agents, users} {
		m.Trees[i], err = s.TreeOfCommit(commit)
		if err != nil {
			return m, err
		}
	}
	m.Merge, err = s.MergeTrees(m.Trees[0], Side{"agent", m.Trees[1]}, Side{"user", m.Trees[2]})
	if err != nil {
		return m, err
	}
	changes, err := s.Changes(m.Trees[1], m.Tree)
	m.Index = IndexInfo(changes)
	for _, path := range m.Conflicts {
		m.Index = append(m.Index, "0 "+strings.Repeat("0", len(m.Tree))+" 0\t"+path)
	}
	m.Index = append(m.Index, m.Stages...)
	return m, err
}

// Replay makes the commits that lead from base to head anew on top of onto, without their merges. It
// returns "" unless that ends in the tree want, with no conflict and no signature lost.
func (s Store) Replay(base, head, onto, want string) (string, error) {
	commits, err := s.NewCommits([]string{base, onto}, []string{"--no-merges", "--topo-order", head}, maxReplayed+1)
	if err != nil || len(commits) > maxReplayed {
		return "", err
	}
	for _, commit := range slices.Backward(commits) {
		var text strings.Builder
		if err := s.Run(nil, &text, "cat-file", "commit", commit); err != nil {
			return "", err
		}
		header, _, _ := strings.Cut(text.String(), "\n\n")
		lines := strings.SplitN(text.String(), "\n", 3)
		parent, hasParent := strings.CutPrefix(lines[1], "parent ")
		if !hasParent || strings.Contains(header, "\ngpgsig") {
			return "", nil
		}
		m, err := s.MergeCommits(parent, commit, onto)
		if err != nil || len(m.Conflicts) > 0 {
			return "", err
		}
		onto, err = s.Filter(fmt.Sprintf("tree %s\nparent %s\n%s", m.Tree, onto, lines[2]), "hash-object", "-t", "commit", "-w", "--stdin")
		if err != nil {
			return "", err
		}
	}
	if tree, err := s.TreeOfCommit(onto); err != nil || tree != want {
		return "", err
	}
	return onto, nil
}

// Head returns the commit that is checked out, and the full name of its branch. Either is empty if there is none.
func (r Repo) Head() (commit, branch string, _ error) {
	var branchErr error
	var reading sync.WaitGroup
	reading.Go(func() { branch, branchErr = r.Output("symbolic-ref", "--quiet", "HEAD") })
	commit, err := r.Output("rev-parse", "--quiet", "--verify", "HEAD^{commit}")
	reading.Wait()
	return commit, branch, errors.Join(slices.DeleteFunc([]error{err, branchErr}, No)...)
}
