package catchup

import (
	"errors"
	"strings"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// commits has the user's HEAD as it was and as it is, and the agent's. Each is empty before the first commit.
type commits struct {
	git.Store
	old, users, agents string
}

func treeOf(objects git.Store, commit string) (string, error) {
	if commit == "" {
		return objects.Format.EmptyTree(), nil
	}
	return objects.Output("rev-parse", "--verify", commit+"^{tree}")
}

// shared returns the newest commit that both sides have. That is old, unless one has taken commits from the other.
func (c commits) shared() string {
	if c.users == c.old || c.agents == c.old {
		return c.old
	}
	if base, _ := c.Output("merge-base", c.users, c.agents); base != "" && c.IsAncestor(c.old, base) {
		return base
	}
	return c.old
}

// shift makes in tree the changes between two commits, where they fit.
func (c commits) shift(tree, from, to string) (string, error) {
	changes, err := c.Changes(from, to)
	if err != nil {
		return "", err
	}
	var before, after []git.Entry
	for _, change := range changes {
		if change.OldMode != git.Submodule && change.NewMode != git.Submodule { // a workspace has their files instead
			before, after = append(before, change.Old()), append(after, change.New())
		}
	}
	from, err = c.TreeOf("", before)
	if err == nil {
		to, err = c.TreeOf("", after)
	}
	if err != nil {
		return "", err
	}
	return c.Shift(tree, from, to, tree)
}

// join gives the update a HEAD that has the user's new commits, as git pull would, so that their
// changes do not end up in the agent's next commit.
func (c commits) join(u *Update, shared string, isMerging bool, message string) error {
	if c.users == c.old || shared == c.users || c.agents != c.old && c.IsAncestor(c.agents, c.old) { // the last is a look at an older commit
		return nil
	}
	if isMerging {
		return failure.Hint(errors.New("the agent is in the middle of a merge, and cannot take new commits"), "let it finish that first")
	}
	var trees [3]string
	for i, commit := range []string{shared, c.agents, c.users} {
		var err error
		trees[i], err = treeOf(c.Store, commit)
		if err != nil {
			return err
		}
	}
	if c.agents == shared {
		u.Head = c.users
		return c.setIndex(u, trees[1], trees[2])
	}
	merge, err := c.MergeTrees(trees[0], git.Side{Label: "agent", Tree: trees[1]}, git.Side{Label: "user", Tree: trees[2]})
	if err != nil {
		return err
	}
	if len(merge.Conflicts) > 0 && len(u.Conflicts) > 0 {
		err := c.setIndex(u, trees[1], merge.Tree)
		for _, path := range merge.Conflicts {
			u.Index = append(u.Index, "0 "+strings.Repeat("0", len(c.users))+" 0\t"+path)
		}
		u.Merges, u.Index, u.Stopped = true, nil, runproto.StoppedMerge(c.users, message, append(u.Index, merge.Stages...))
		return err
	}
	// If only the commits conflict, the user has applied that work and changed it.
	if len(merge.Conflicts) > 0 {
		merge.Tree, err = c.Shift(trees[1], trees[0], trees[2], trees[2])
	}
	if err == nil {
		u.Head, err = c.Filter(message+"\n", "commit-tree", "-p", c.agents, "-p", c.users, merge.Tree)
	}
	if err != nil {
		return err
	}
	return c.setIndex(u, trees[1], merge.Tree)
}

func (c commits) setIndex(u *Update, from, to string) error {
	changes, err := c.Changes(from, to)
	u.Index, u.Stopped = git.IndexInfo(changes), nil
	return err
}
