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

// sideRefs names the agent's other refs in the user's repository. They go under
// the new branch's name, but a tag keeps its own if that can be taken for
// nothing else: git prefers a tag to a branch or an object of the same name.
func (s *Target) sideRefs(branch string) []runproto.Ref {
	refs := slices.Clone(s.run.Result.Refs)
	for i, ref := range refs {
		tag, isTag := strings.CutPrefix(ref.Name, "refs/tags/")
		if !isTag {
			refs[i].Name = "refs/heads/" + branch + "-" + strings.TrimPrefix(strings.TrimPrefix(ref.Name, "refs/heads/"), "refs/")
			continue
		}
		_, err := s.project.Repo(s.ctx).Output("rev-parse", "--quiet", "--verify", tag)
		if !git.No(err) || tag == branch || strings.Contains(tag, "/") || strings.HasSuffix(tag, "HEAD") || syntax.Hex.Matches(tag) {
			refs[i].Name = "refs/tags/" + branch + "/" + tag
		}
	}
	return refs
}

// publish copies the new objects into the user's repository, and makes the
// branch and the side refs: all of them or none.
func (s *Target) publish(name, head string) (side []string, err error) {
	repo := s.project.Repo(s.ctx)
	objects, err := s.project.GitPath(s.ctx, "objects")
	if err != nil {
		return nil, err
	}
	refs := s.sideRefs(name)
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
	if s.run.Sent.Head != "" {
		tips = append(tips, "^"+s.run.Sent.Head)
	}
	pack, packed := io.Pipe()
	defer pack.Close()
	go func() {
		packed.CloseWithError(s.store.Borrowing(objects).Run(git.Terminated(tips, '\n'), packed,
			"pack-objects", "--quiet", "--revs", "--stdout", "--no-reuse-object", "--compression=6"))
	}()
	if err := repo.Run(pack, nil, "index-pack", "--stdin"); err != nil {
		return nil, err
	}
	if err := repo.Run(git.Terminated(creations, '\n'), nil, "update-ref", "-m", "qubicle apply "+s.run.ID, "--stdin"); err != nil {
		return nil, err
	}
	if s.run.Applied == nil {
		s.run.Applied = &store.Applied{}
	}
	s.run.Applied.At, s.run.Applied.Branch, s.run.Applied.Refs = time.Now(), exact.String(name), refs
	return side, s.run.Save()
}

// unpublish undoes Branch, unless the user has built on what it made.
func (s *Target) unpublish() error {
	repo := s.project.Repo(s.ctx)
	checkedOut, err := repo.List(nil, "worktree", "list", "--porcelain", "-z")
	if err != nil {
		return err
	}
	var deletions []string
	for _, ref := range s.run.Applied.Refs {
		switch now, err := repo.Output("rev-parse", "--quiet", "--verify", ref.Name); {
		case git.No(err):
		case err != nil:
			return err
		case now != ref.ID || slices.Contains(checkedOut, "branch "+ref.Name):
			return failure.Hint(fmt.Errorf("%s has moved since it was made, or is checked out", untrusted.Name(ref.Name)),
				"if you are sure, delete it with git and try again")
		default:
			deletions = append(deletions, "delete "+ref.Name+" "+ref.ID)
		}
	}
	if err := repo.Run(git.Terminated(deletions, '\n'), nil, "update-ref", "--stdin"); err != nil {
		return err
	}
	s.run.Applied = nil
	return s.run.Save()
}
