package apply

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// oldBranch is the branch that is to get the run's commits, as it is now.
type oldBranch struct {
	name string
	// id is empty for a new branch. kept is the commit that it must not lose.
	id, kept string
	// isOurs is set if it ends in our commit of an earlier round's uncommitted work, and the agent has gone on from there.
	isOurs bool
}

// findBranch refuses, without force, a branch that has nothing to do with the run. Our own last commit
// may give way to a newer round, unless it has been pushed.
func (t *Target) findBranch(name string, force bool) (oldBranch, error) {
	repo, ref := t.project.Repo(t.ctx), "refs/heads/"+name
	old := oldBranch{name: name, id: t.refValue(ref)}
	old.kept = old.id
	isKnown := ref == string(t.run.Follows)
	for _, round := range t.run.FamilyRounds() {
		if string(round.Branch) != name {
			continue
		}
		isKnown = true
		old.isOurs = old.isOurs || old.id != round.AgentsHead && t.run.ComesFrom(round.Run, round.Number) && t.store.IsAncestor(round.AgentsHead, t.run.AgentsHead()) &&
			slices.ContainsFunc(round.Moves, func(m store.Move) bool { return string(m.Name) == ref && m.New == old.id })
	}
	if old.id != "" && !isKnown && !force {
		return old, failure.Hint(fmt.Errorf("the branch %s already exists", untrusted.Name(name)), "choose a new name, or replace it with --force")
	}
	if err := t.checkNotCheckedOut(ref); err != nil {
		return old, failure.Hint(err, "switch to another branch there, or apply to a new branch and git merge that")
	}
	if old.isOurs {
		if pushed, err := repo.Output("for-each-ref", "--count=1", "--contains="+old.id, "refs/remotes/"); err == nil && pushed == "" {
			old.kept = t.refValue(old.id + "^")
		}
	}
	return old, nil
}

// refValue returns "" for a ref that the user's repository lacks.
func (t *Target) refValue(name string) string {
	id, _ := t.project.Repo(t.ctx).Output("rev-parse", "--quiet", "--verify", name) // update-ref checks it again
	return id
}

func (t *Target) checkNotCheckedOut(ref string) error {
	records, err := t.project.Repo(t.ctx).List(nil, "worktree", "list", "--porcelain", "-z")
	folder := ""
	for _, record := range records {
		if path, isFirst := strings.CutPrefix(record, "worktree "); isFirst {
			folder = path
		} else if record == "branch "+ref {
			return fmt.Errorf("the branch %s already exists and is checked out in %s", project.ShortName(ref), untrusted.Name(folder))
		}
	}
	return err
}

// checkMove returns how many commits the branch would lose. Without force, it must be none.
func (t *Target) checkMove(old oldBranch, head string, force bool) (int, error) {
	if t.store.IsAncestor(old.kept, head) {
		return 0, nil
	}
	lost, err := t.store.NewCommits([]string{head}, []string{old.kept}, -1)
	if err == nil && !force {
		return 0, failure.Hint(fmt.Errorf("the branch %s would lose commits that run %s does not have (%d)", untrusted.Name(old.name), t.run.ID, len(lost)),
			"--force replaces them, and qubicle undo brings them back; or choose a new name")
	}
	return len(lost), err
}

// sideMoves chooses names for the agent's other refs in the user's repository. Each name
// starts with the branch's name. A tag keeps its own name only if that name is
// unambiguous, because git prefers a tag to a branch or an object of the same name.
// A name that would lose commits gets a number, because the guest chooses these names.
func (t *Target) sideMoves(branch string) (moves []store.Move) {
	for _, ref := range t.run.Result.Refs {
		name := ref.Name
		if tag, isTag := strings.CutPrefix(name, "refs/tags/"); !isTag {
			name = "refs/heads/" + branch + "-" + strings.TrimPrefix(strings.TrimPrefix(name, "refs/heads/"), "refs/")
		} else if t.refValue(name) != ref.ID && (t.refValue(tag) != "" || tag == branch || strings.Contains(tag, "/") || strings.HasSuffix(tag, "HEAD") || syntax.Hex.Matches(tag)) {
			name = "refs/tags/" + branch + "/" + tag
		}
		move := store.Move{Name: exact.String(name), Old: t.refValue(name), New: ref.ID}
		for n := 2; move.Old != "" && move.Old != move.New && !t.mayAdvance(move); n++ {
			move.Name = exact.String(fmt.Sprint(name, "-", n))
			move.Old = t.refValue(string(move.Name))
		}
		if move.Old != move.New {
			moves = append(moves, move)
		}
	}
	return moves
}

// mayAdvance reports whether a move takes a side branch of an earlier round further.
func (t *Target) mayAdvance(move store.Move) bool {
	isOurs := slices.ContainsFunc(t.run.FamilyRounds(), func(round store.Round) bool {
		return slices.ContainsFunc(round.Moves, func(m store.Move) bool { return m.Name == move.Name && m.New == move.Old })
	})
	return isOurs && strings.HasPrefix(string(move.Name), "refs/heads/") && t.store.IsAncestor(move.Old, move.New) && t.checkNotCheckedOut(string(move.Name)) == nil
}

// publish copies the new objects into the user's repository, and moves the branch and the side refs: all
// of them or none. It records the round first, so that undo can restore them whenever this is killed.
func (t *Target) publish(outcome Outcome, old, head string, excludes bool) (Outcome, error) {
	moves := t.sideMoves(outcome.Branch)
	for _, move := range moves {
		outcome.Refs = append(outcome.Refs, string(move.Name))
	}
	if head != old {
		moves = append(moves, store.Move{Name: exact.String("refs/heads/" + outcome.Branch), Old: old, New: head})
	}
	if len(moves) == 0 {
		return Outcome{}, nil
	} else if err := t.copyObjects(t.store, t.run.Users().Commits(), moves, nil, "index-pack", "--stdin"); err != nil {
		return Outcome{}, err
	}
	before := t.run.Rounds
	t.run.Rounds = append(slices.Clip(before), store.Round{Run: t.run.ID, Number: t.run.Result.Number, At: time.Now(), Branch: exact.String(outcome.Branch), AgentsHead: t.run.AgentsHead(), Moves: moves, Excludes: excludes})
	if err := t.run.SaveLedger(); err != nil {
		return Outcome{}, err
	}
	if err := t.moveRefs("apply", moves); err != nil {
		t.run.Rounds = before
		return Outcome{}, errors.Join(err, t.run.SaveLedger())
	}
	return outcome, nil
}

// copyObjects has the git command receiver give the user's repository what moves and other tips need.
func (t *Target) copyObjects(from git.Store, known []string, moves []store.Move, tips []string, receiver ...string) error {
	repo := t.project.Repo(t.ctx)
	gone, err := repo.Missing(git.Terminated(known, '\n'))
	if err != nil {
		return err
	}
	tips = append(tips, git.Excluding(slices.DeleteFunc(known, func(id string) bool { return slices.Contains(gone, id) })...)...)
	for _, move := range moves {
		tips = append(append(tips, move.New), git.Excluding(move.Old)...)
	}
	return pipeObjects(from, tips, repo, receiver...)
}

func pipeObjects(from git.Store, tips []string, repo git.Repo, receiver ...string) error {
	pack, packed := io.Pipe()
	defer pack.Close()
	go func() {
		packed.CloseWithError(from.Run(git.Terminated(tips, '\n'), packed, "pack-objects", "--quiet", "--revs", "--stdout", "--no-reuse-object", "--compression=6"))
	}()
	return repo.Run(pack, nil, receiver...)
}

func (t *Target) moveRefs(command string, moves []store.Move) error {
	none := strings.Repeat("0", len(git.Format(t.run.Sent.Format).EmptyTree()))
	var updates []string
	for _, move := range moves {
		updates = append(updates, "update "+string(move.Name), cmp.Or(move.New, none), cmp.Or(move.Old, none))
	}
	return t.project.Repo(t.ctx).Run(git.Terminated(updates, 0), nil, "update-ref", "-m", "qubicle "+command+" "+t.run.ID, "-z", "--stdin")
}

// unpublish restores the refs that a round has moved, unless one has moved on or is checked out.
func (t *Target) unpublish(round store.Round) (outcome Outcome, _ error) {
	var back []store.Move
	for _, move := range round.Moves {
		name := string(move.Name)
		switch now := t.refValue(name); {
		case now == move.Old || now == "":
		case t.checkNotCheckedOut(name) != nil:
			return outcome, failure.Hint(fmt.Errorf("%s is checked out, so it cannot be moved or deleted", untrusted.Name(name)),
				"git worktree list shows where; switch to another branch there and try again")
		case now != move.New:
			return outcome, failure.Hint(fmt.Errorf("%s has moved since qubicle set it", untrusted.Name(name)),
				"if you do not need its new commits, reset or delete it with git and try again")
		default:
			back = append(back, store.Move{Name: move.Name, Old: move.New, New: move.Old})
		}
	}
	if err := t.moveRefs("undo", back); err != nil {
		return outcome, err
	}
	t.run.Rounds = slices.DeleteFunc(t.run.Rounds, func(other store.Round) bool { return other.Run == round.Run && other.At.Equal(round.At) })
	outcome.Branch = string(round.Branch)
	if t.refValue("refs/heads/"+outcome.Branch) != "" {
		outcome.Refs = []string{outcome.Branch}
	}
	return outcome, t.run.SaveLedger()
}
