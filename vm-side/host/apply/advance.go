package apply

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// A branch and the index must move together, or the user's next commit would take the command's back. So
// both change while we hold git's lock on the index, without which git commits nothing. If we are
// killed, the lock stays until the next qubicle command has rolled both back.

// lockText tells our lock from one of git's.
const lockText = "qubicle is moving a branch; if it was killed, qubicle list here repairs that\n"

// lockPatience is how long the user's git may keep the index locked.
const lockPatience = time.Second

func (t *Target) indexLock() string { return t.project.GitDir + "/index.lock" }

// head returns the full name of the branch that a repository has checked out, or else its commit.
func (t *Target) head() string {
	if branch := t.project.Branch(t.ctx); branch != "" {
		return branch
	}
	return t.refValue("HEAD")
}

// checkAdvance returns the reason why the user's repository cannot make an advance now. It takes nil.
func (t *Target) checkAdvance(a *store.Advance) error {
	if a == nil {
		return nil
	}
	for deadline := time.Now().Add(lockPatience); fsutil.Exists(t.indexLock()); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("your own git is busy, or has left %s behind", untrusted.Name(t.indexLock()))
		}
	}
	_, err := t.remaining(a)
	if (err != nil || a.MovesHistory()) && git.IsStopped(t.project.GitDir) {
		err = errors.New("your repository is in the middle of a merge or a rebase, which only your own git or qubicle run can continue")
	}
	names := []exact.String{a.Head[1]}
	for _, move := range a.Moves {
		names = append(names, move.Name)
	}
	for _, name := range names {
		if err == nil && name != a.Head[0] {
			err = t.checkNotCheckedOut(string(name))
		}
	}
	return err
}

// errMovedOn means that the user has changed what an advance is to change.
var errMovedOn = errors.New("meanwhile")

// remaining returns the part of an advance that has not been made.
func (t *Target) remaining(a *store.Advance) (*store.Advance, error) {
	rest := &store.Advance{Head: a.Head}
	if a.MovesHistory() {
		rest.Head[0] = exact.String(t.head())
		if !slices.Contains(a.Head[:], rest.Head[0]) {
			return nil, fmt.Errorf("you have switched branches %w", errMovedOn)
		}
	}
	for _, move := range a.Moves {
		switch t.refValue(string(move.Name)) {
		case move.New:
		case move.Old:
			rest.Moves = append(rest.Moves, move)
		default:
			return nil, fmt.Errorf("you have moved %s %w", project.ShortName(move.Name), errMovedOn)
		}
	}
	staged := map[string]string{}
	for _, c := range a.Index {
		staged[string(c.Path)] = indexEntry(string(git.Absent), "")
	}
	err := t.project.Repo(t.ctx).Records(nil, 0, func(record string) error {
		if about, path, _ := strings.Cut(record, "\t"); staged[path] != "" {
			staged[path] = about
		}
		return nil
	}, "ls-files", "-z", "--stage")
	for _, c := range a.Index {
		switch now := staged[string(c.Path)]; {
		case now == indexEntry(c.NewMode, c.NewID):
		case now == indexEntry(c.OldMode, c.OldID), c.OldMode == string(git.Absent) && strings.Contains(now, git.Format(t.run.Sent.Format).EmptyBlob()): // as after git add -N
			rest.Index = append(rest.Index, c)
		default:
			return nil, fmt.Errorf("you have staged %s %w", untrusted.Name(string(c.Path)), errMovedOn)
		}
	}
	return rest, err
}

func indexEntry(mode, id string) string {
	if mode == string(git.Absent) {
		return "none"
	}
	return mode + " " + id + " 0"
}

// advance makes what remains of a. For a rollback, it leaves a repository alone in which the user has moved on.
func (t *Target) advance(a *store.Advance, isRollback bool) error {
	whole := *t
	whole.ctx = context.WithoutCancel(t.ctx)
	if text, _ := os.ReadFile(t.indexLock()); isRollback && string(text) == lockText {
		_ = os.Remove(t.indexLock()) // if it stays, we cannot take it
	}
	if !isRollback {
		t.run.Advancing = a
		if err := t.run.SaveLedger(); err != nil {
			return err
		}
	}
	held, err := os.OpenFile(t.indexLock(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err == nil {
		defer os.Remove(t.indexLock())
		_, err = held.WriteString(lockText)
		err = errors.Join(err, held.Close())
	}
	var rest *store.Advance
	if err == nil {
		rest, err = whole.remaining(a)
	}
	switch {
	case err == nil:
		if !isRollback { // a rollback must not take back what the user had done already
			t.run.Advancing = rest
		}
		return whole.makeAdvance(rest)
	case isRollback && errors.Is(err, errMovedOn):
		return nil
	case !isRollback:
		t.run.Advancing = nil
	}
	return err
}

func (t *Target) makeAdvance(a *store.Advance) error {
	index, repo := t.project.GitDir+"/index", t.project.Repo(t.ctx)
	next := index + ".qubicle"
	defer os.Remove(next)
	var removed, added []git.Change
	for _, change := range git.FromFileChanges(a.Index) {
		if change.NewMode == git.Absent {
			removed = append(removed, change)
		} else {
			added = append(added, change)
		}
	}
	if len(a.Index) > 0 {
		_ = errors.Join(os.Remove(next), os.Remove(next+".lock")) // which a killed git may have left
		if err := git.CopyIndex(index, next); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := repo.WithIndex(next).UpdateIndex(git.IndexInfo(append(removed, added...))); err != nil {
			return err
		}
	}
	if err := t.moveRefs("exec", a.Moves); err != nil {
		return err
	}
	if from, to := string(a.Head[0]), string(a.Head[1]); from != to {
		message := fmt.Sprintf("checkout: moving from %s to %s", strings.TrimPrefix(from, "refs/heads/"), strings.TrimPrefix(to, "refs/heads/")) // git switch - reads this
		args := []string{"update-ref", "--no-deref", "-m", message, "HEAD", to}
		if strings.HasPrefix(to, "refs/") {
			args = []string{"symbolic-ref", "-m", message, "HEAD", to}
		}
		if err := repo.Run(nil, nil, args...); err != nil {
			return err
		}
	}
	if len(a.Index) == 0 {
		return nil
	}
	return os.Rename(next, index)
}
