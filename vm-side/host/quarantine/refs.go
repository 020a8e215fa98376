package quarantine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// checkCommits checks the agent's HEAD and other refs against the limits, and records them
// in work.
func (r Receiver) checkCommits(ctx context.Context, users runproto.Manifest, untrustedHead string, untrustedRefs []runproto.Ref, work *Work) error {
	store, cancel := r.limited(ctx)
	defer cancel()
	if len(untrustedRefs) > runproto.MaxRefs {
		return fmt.Errorf("there are more than %d branches and tags", runproto.MaxRefs)
	}
	var tips []string
	if untrustedHead != "" {
		if err := expectKind(store, untrustedHead, "commit"); err != nil {
			return err
		}
		tips = append(tips, untrustedHead)
	}
	for i, untrustedRef := range untrustedRefs {
		repeated := slices.ContainsFunc(untrustedRefs[:i], func(ref runproto.Ref) bool { return ref.Name == untrustedRef.Name })
		if repeated || !users.AllowsRef(untrustedRef.Name) || !store.Format.IsID(untrustedRef.ID) {
			return errors.New("a branch or tag has a name that is not allowed")
		}
		untrustedCommit := untrustedRef.ID
		if strings.HasPrefix(untrustedRef.Name, "refs/tags/") {
			untrustedCommit += "^{}"
		}
		if err := expectKind(store, untrustedCommit, "commit"); err != nil {
			return err
		}
		tips = append(tips, untrustedRef.ID)
	}
	commits, err := store.NewCommits(users.Commits(), tips, maxCommits+1)
	if err != nil {
		return err
	}
	if len(commits) > maxCommits {
		return fmt.Errorf("there are more than %d new commits", maxCommits)
	}
	changes := 0
	each := func(c git.Change) error {
		changes++
		if changes > r.maxChanges() {
			return errTooManyChanges
		}
		if c.NewMode != git.Absent && !git.SafePath(c.Path, c.NewMode) {
			return forbidden(c.Path)
		}
		return nil
	}
	if err := compare(store, r.maxChanges(), func(repo git.Repo) error { return repo.EachCommitChange(commits, each) }); err != nil {
		return err
	}

	work.Refs, work.Commits = untrustedRefs, len(commits)
	if untrustedHead != users.Head {
		work.Head = untrustedHead
	}
	return nil
}
