package apply

import (
	"cmp"
	"slices"
	"strings"

	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
)

// reviewCommits returns the changes of all that the repository is to get, unless they are to be refused.
func (b *branchBuilder) reviewCommits(agentsHead, head string, caution Caution) ([]git.Change, error) {
	all, err := b.newChanges(append(b.run.Result.Tips(), head)...)
	if err != nil {
		return nil, err
	}
	if !b.store.IsAncestor(b.users.Head, head) { // to leave out commits of the user's is a change too
		dropped, err := b.store.Changes(b.users.Head, head)
		if err == nil {
			dropped, err = b.withoutUsers(dropped)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, dropped...)
	}
	if err := b.checkPlain(b.project.Repo(b.ctx), git.Paths(all)); err != nil { // on the agent's other branches too
		return nil, err
	}
	if reading := b.run.Reading(); reading != nil {
		if err := b.checkBranchRead(reading, agentsHead, head); err != nil {
			return nil, err
		}
	}
	findings, err := review.Commits(b.ctx, b.project, b.store, all)
	if err != nil {
		return nil, err
	}
	return all, b.refusal(findings, caution, " and qubicle diff --commits "+b.run.ID)
}

// newChanges returns every change to a file in the commits up to tips that the user lacks. Of a merge
// it leaves out what the user's branches have brought in.
func (b *branchBuilder) newChanges(tips ...string) ([]git.Change, error) {
	tips = slices.DeleteFunc(tips, isEmpty)
	if len(tips) == 0 {
		return nil, nil
	}
	var plain, merged []git.Change
	for option, changes := range map[string]*[]git.Change{"--no-merges": &plain, "--merges": &merged} {
		commits, err := b.store.NewCommits(b.users.Commits(), append([]string{option}, tips...), -1)
		if err == nil && len(commits) > 0 {
			err = b.store.EachCommitChange(commits, func(c git.Change) error {
				if c.OldMode != git.Folder && c.NewMode != git.Folder {
					*changes = append(*changes, c)
				}
				return nil
			})
		}
		if err != nil {
			return nil, err
		}
	}
	merged, err := b.withoutUsers(merged)
	return append(plain, merged...), err
}

// withoutUsers leaves out the changes that give a path the user's own newest version. That is the one
// on the run's branch, unless another branch has changed the path since they parted. If both have, there is none.
func (b *branchBuilder) withoutUsers(changes []git.Change) ([]git.Change, error) {
	if len(changes) == 0 || b.users.Head == "" {
		return changes, nil
	}
	newest, disputed := map[string]git.Entry{}, map[string]bool{}
	if err := b.store.EachEntry(b.users.Head, func(e git.Entry) { newest[e.Path] = e }); err != nil {
		return nil, err
	}
	version := func(e git.Entry) git.Entry { // with the zero Entry for no file
		if e.Mode == git.Absent {
			return git.Entry{}
		}
		return e
	}
	for _, ref := range b.users.Shared {
		if strings.HasPrefix(ref.Name, "refs/tags/") {
			continue
		}
		base, _ := b.store.Output("merge-base", b.users.Head, ref.ID) // there may be none
		others, err := b.store.Changes(cmp.Or(base, ref.ID), ref.ID)
		if err != nil {
			return nil, err
		}
		for _, c := range others {
			was, is := version(c.Old()), version(c.New())
			disputed[c.Path] = disputed[c.Path] || newest[c.Path] != was && newest[c.Path] != is
			newest[c.Path] = is
		}
	}
	return slices.DeleteFunc(changes, func(c git.Change) bool { return !disputed[c.Path] && newest[c.Path] == version(c.New()) }), nil
}
