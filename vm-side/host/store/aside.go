package store

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
)

// Review is review.Files for changes of Result. It also holds a change to a file whose uncommitted edits the
// agent has put aside. To git in the guest they look like the agent's own, so git stash takes them along.
func (r *Run) Review(ctx context.Context, proj project.Project, objects git.Store, changes []git.Change) ([]review.Finding, error) {
	aside, err := r.editsPutAside(objects)
	if err != nil {
		return nil, err
	}
	var held []review.Finding
	for _, c := range changes {
		if versions, isAside := aside[c.Path]; isAside && !slices.Contains(versions, c.New()) {
			held = append(held, review.Finding{Path: exact.String(c.Path), Level: review.Held,
				Reason: "it may take out your uncommitted edits, which the agent has put into a stash or another branch"})
		}
	}
	return review.Files(ctx, proj, objects, changes, held...)
}

// editsPutAside returns the versions of the user's uncommitted files that are in commits which the agent's HEAD lacks.
func (r *Run) editsPutAside(objects git.Store) (map[string][]git.Entry, error) {
	if len(r.Result.Refs) == 0 {
		return nil, nil
	}
	users := r.Users()
	uncommitted, err := objects.Changes(cmp.Or(users.Head, objects.Format.EmptyTree()), users.Tree)
	if err != nil || len(uncommitted) == 0 {
		return nil, err
	}
	known := git.Excluding(append(users.Commits(), r.AgentsHead())...)
	var withFirstParent []string // a stash is a merge, and its other parents are compared by themselves
	err = objects.Records(nil, '\n', func(line string) error {
		ids := strings.Fields(line)
		withFirstParent = append(withFirstParent, strings.Join(ids[:min(len(ids), 2)], " "))
		return nil
	}, slices.Concat([]string{"rev-list", "--parents"}, r.Result.Tips(), known, []string{"--"})...)
	if err != nil {
		return nil, err
	}
	paths, aside := git.Paths(uncommitted), map[string][]git.Entry{}
	return aside, objects.EachChange(git.Terminated(withFirstParent, '\n'), func(c git.Change) error {
		if _, isUsers := slices.BinarySearch(paths, c.Path); isUsers {
			aside[c.Path] = append(aside[c.Path], c.New())
		}
		return nil
	}, "--stdin", "--root")
}
