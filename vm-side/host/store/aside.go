package store

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
)

// To git in the guest, the user's uncommitted edits look like the agent's own. So git stash takes them
// along, and the result then lacks them although nobody has meant to delete them.

const putAside = "it may take out edits of yours that the agent has put into a stash or another branch; have the agent bring them back"

// Review is review.Files for changes of Result. It also holds those that take out such edits.
func (r *Run) Review(ctx context.Context, proj project.Project, objects git.Store, changes []git.Change) ([]review.Finding, error) {
	paths, err := r.editsPutAside(ctx, changes)
	if err != nil {
		return nil, err
	}
	for _, submodule := range r.Users().Submodules { // whose stash does not come back
		if slices.Contains(r.Result.LeftOut, untrusted.Name(string(submodule.Path)+"/.git/"+runproto.Stash)) {
			paths = append(paths, slices.DeleteFunc(git.Paths(changes), func(path string) bool { return !fsutil.Within(path, string(submodule.Path)) })...)
		}
	}
	held := make([]review.Finding, len(paths))
	for i, path := range paths {
		held[i] = review.Finding{Path: exact.String(path), Level: review.Held, Reason: putAside}
	}
	return review.Files(ctx, proj, objects, changes, held...)
}

// editsPutAside returns the paths that commits outside the agent's HEAD have changed, and at which
// changes do not keep all that the user has done since those commits left the user's own.
func (r *Run) editsPutAside(ctx context.Context, changes []git.Change) (paths []string, _ error) {
	isUnknown := r.Result.NoBranch != "" // its commits have not come back
	if len(r.Result.Refs) == 0 && !isUnknown {
		return nil, nil
	}
	objects, err := r.AppliedStore(ctx)
	if err != nil {
		return nil, err
	}
	isAside, err := r.changedAside(objects)
	changes = slices.DeleteFunc(slices.Clone(changes), func(c git.Change) bool { return !isAside[c.Path] && !isUnknown })
	if err != nil || len(changes) == 0 {
		return nil, err
	}
	head, forks := r.Users().Head, map[string]bool{}
	if isUnknown {
		forks[cmp.Or(head, objects.Format.EmptyTree())] = true
	}
	for _, ref := range r.Result.Refs {
		fork, _ := objects.Output("merge-base", ref.ID, head) // they may have nothing in common
		forks[cmp.Or(fork, head, objects.Format.EmptyTree())] = true
	}
	for fork := range forks {
		lost, err := r.notKept(objects, fork, changes)
		if err != nil {
			return nil, err
		}
		paths = append(paths, lost...)
	}
	return paths, nil
}

func (r *Run) changedAside(objects git.Store) (map[string]bool, error) {
	if len(r.Result.Refs) == 0 {
		return nil, nil
	}
	var withFirstParent []string // a stash is a merge, and its other parents are compared by themselves
	err := objects.Records(nil, '\n', func(line string) error {
		ids := strings.Fields(line)
		withFirstParent = append(withFirstParent, strings.Join(ids[:min(len(ids), 2)], " "))
		return nil
	}, slices.Concat([]string{"rev-list", "--parents"}, r.Result.Tips(), git.Excluding(append(r.Users().Commits(), r.AgentsHead())...), []string{"--"})...)
	if err != nil {
		return nil, err
	}
	changed := map[string]bool{}
	return changed, objects.EachChange(git.Terminated(withFirstParent, '\n'), func(c git.Change) error {
		changed[c.Path] = true
		return nil
	}, "--stdin", "--root")
}

// notKept merges what the user has done since the commit fork into the new side of changes, and returns the paths at which that has an effect.
func (r *Run) notKept(objects git.Store, fork string, changes []git.Change) ([]string, error) {
	sinceFork, err := objects.Changes(fork, r.Snapshot().Tree)
	if err != nil {
		return nil, err
	}
	committed := map[string]git.Entry{}
	for _, c := range sinceFork {
		committed[c.Path] = c.Old()
	}
	var sides [3][]git.Entry
	for _, c := range changes {
		if entry, isEdited := committed[c.Path]; isEdited && entry.Mode != git.Submodule {
			sides[0], sides[1], sides[2] = append(sides[0], entry), append(sides[1], c.Old()), append(sides[2], c.New())
		}
	}
	var trees [3]string
	for i, entries := range sides {
		if trees[i], err = objects.TreeOf("", entries); err != nil {
			return nil, err
		}
	}
	merge, err := objects.MergeTrees(trees[0], git.Side{Label: "yours", Tree: trees[1]}, git.Side{Label: "agent", Tree: trees[2]})
	if err != nil {
		return nil, err
	}
	missing, err := objects.Changes(trees[2], merge.Tree)
	asked := git.Paths(changes)
	return slices.DeleteFunc(append(git.Paths(missing), merge.Contested...), func(path string) bool { // a conflict can make up a name
		_, isAsked := slices.BinarySearch(asked, path)
		return !isAsked
	}), err
}
