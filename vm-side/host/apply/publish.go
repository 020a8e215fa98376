package apply

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
)

// sideRefs chooses names for the agent's other refs in the user's repository. Each name
// starts with the new branch's name. A tag keeps its own name only if that name is
// unambiguous, because git prefers a tag to a branch or an object of the same name.
func (t *Target) sideRefs(branch string) []runproto.Ref {
	refs := slices.Clone(t.run.Result.Refs)
	for i, ref := range refs {
		tag, isTag := strings.CutPrefix(ref.Name, "refs/tags/")
		if !isTag {
			refs[i].Name = "refs/heads/" + branch + "-" + strings.TrimPrefix(strings.TrimPrefix(ref.Name, "refs/heads/"), "refs/")
			continue
		}
		_, err := t.project.Repo(t.ctx).Output("rev-parse", "--quiet", "--verify", tag)
		if !git.No(err) || tag == branch || strings.Contains(tag, "/") || strings.HasSuffix(tag, "HEAD") || syntax.Hex.Matches(tag) {
			refs[i].Name = "refs/tags/" + branch + "/" + tag
		}
	}
	return refs
}

// publish copies the new objects into the user's repository, and makes the
// branch and the side refs: all of them or none.
func (t *Target) publish(name, head string) (side []string, err error) {
	repo := t.project.Repo(t.ctx)
	objects, err := t.project.GitPath(t.ctx, "objects")
	if err != nil {
		return nil, err
	}
	refs := t.sideRefs(name)
	if head != "" {
		refs = append(refs, runproto.Ref{Name: "refs/heads/" + name, ID: head})
	}
	var tips, creations []string
	for _, ref := range refs {
		tips, creations = append(tips, ref.ID), append(creations, "create "+ref.Name+" "+ref.ID)
		if ref.Name != "refs/heads/"+name {
			side = append(side, ref.Name)
		}
	}
	if t.run.Sent.Head != "" {
		tips = append(tips, "^"+t.run.Sent.Head)
	}
	pack, packed := io.Pipe()
	defer pack.Close()
	go func() {
		packed.CloseWithError(t.store.Borrowing(objects).Run(git.Terminated(tips, '\n'), packed,
			"pack-objects", "--quiet", "--revs", "--stdout", "--no-reuse-object", "--compression=6"))
	}()
	if err := repo.Run(pack, nil, "index-pack", "--stdin"); err != nil {
		return nil, err
	}
	if err := repo.Run(git.Terminated(creations, '\n'), nil, "update-ref", "-m", "qubicle apply "+t.run.ID, "--stdin"); err != nil {
		return nil, err
	}
	if t.run.Applied == nil {
		t.run.Applied = &store.Applied{}
	}
	t.run.Applied.At, t.run.Applied.Branch, t.run.Applied.Refs = time.Now(), exact.String(name), refs
	return side, t.run.SaveLedger()
}

// unpublish deletes the refs that Branch created, unless one has moved or is checked out.
func (t *Target) unpublish() error {
	repo := t.project.Repo(t.ctx)
	checkedOut, err := repo.List(nil, "worktree", "list", "--porcelain", "-z")
	if err != nil {
		return err
	}
	var deletions []string
	for _, ref := range t.run.Applied.Refs {
		switch now, err := repo.Output("rev-parse", "--quiet", "--verify", ref.Name); {
		case git.No(err):
		case err != nil:
			return err
		case slices.Contains(checkedOut, "branch "+ref.Name):
			return failure.Hint(fmt.Errorf("%s is checked out, so it cannot be deleted", untrusted.Name(ref.Name)),
				"git worktree list shows where; switch to another branch there and try again")
		case now != ref.ID:
			return failure.Hint(fmt.Errorf("%s has moved since qubicle created it", untrusted.Name(ref.Name)),
				"if you do not need its new commits, delete it with git and try again")
		default:
			deletions = append(deletions, "delete "+ref.Name+" "+ref.ID)
		}
	}
	if err := repo.Run(git.Terminated(deletions, '\n'), nil, "update-ref", "--stdin"); err != nil {
		return err
	}
	t.run.Applied = nil
	return t.run.SaveLedger()
}
