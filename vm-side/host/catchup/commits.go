package catchup

import (
	"fmt"
	"slices"

	"qubicle/internal/pathlist"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// commits has the user's HEAD as it was and as it is, and the agent's. Each is empty before the first commit.
type commits struct {
	git.Store
	old, users, agents string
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
func (c commits) join(u *Update, shared, branch string) error {
	if c.users == c.old || shared == c.users || c.agents != c.old && c.IsAncestor(c.agents, c.old) { // the last is a look at an older commit
		return nil
	}
	message := "Merge the user's " + branch
	merge, err := c.MergeCommits(shared, c.agents, c.users)
	u.Index, u.Stopped = merge.Index, nil
	switch {
	case err != nil:
		return err
	case c.agents == shared:
		u.Head = c.users
		return nil
	case len(merge.Conflicts) > 0 && len(u.Conflicts) > 0:
		u.Merges, u.Index, u.Stopped = true, nil, runproto.StoppedMerge(c.users, message, merge.Index)
	case len(merge.Conflicts) > 0:
		err = c.preferUsers(u, &merge)
	}
	if err == nil && !c.IsAncestor(c.old, c.users) {
		if head, err := c.Replay(c.old, c.agents, c.users, merge.Tree); err != nil || head != "" && !u.Merges {
			u.Head = head
			return err
		}
		u.Notices = append(u.Notices, fmt.Sprintf("the agent's branch still has commits that you have rewritten or dropped, and so will apply --branch\n"+
			"have the agent run: git rebase --onto %s %s", c.users, c.old))
	}
	if err == nil && !u.Merges {
		u.Head, err = c.Filter(message+"\n", "commit-tree", "-p", c.agents, "-p", c.users, merge.Tree)
	}
	return err
}

// preferUsers resolves a merge in which the commits conflict and the files do not. The user has then
// applied that work and changed it, or a filter stores the file in a form that git cannot merge.
func (c commits) preferUsers(u *Update, merge *git.CommitMerge) (err error) {
	merge.Tree, err = c.Shift(merge.Trees[1], merge.Trees[0], merge.Trees[2], merge.Trees[2])
	if err != nil {
		return err
	}
	changes, err := c.Changes(merge.Trees[1], merge.Tree)
	if err != nil {
		return err
	}
	u.Index = git.IndexInfo(changes)
	work, err := c.Changes(u.Snapshot.Tree, u.Tree)
	if paths := slices.DeleteFunc(git.Paths(work), func(path string) bool { return !slices.Contains(merge.Conflicts, path) }); len(paths) > 0 {
		u.Notices = append(u.Notices, "git cannot merge the commits of these files, so the agent must commit its changes to them again:"+pathlist.Of(paths))
	}
	return err
}
