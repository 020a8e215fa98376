// Package apply writes the changes of a run or a command into the project, and undoes them.
package apply

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// Caution selects which review findings make an apply fail.
type Caution int

// The levels of Caution, from the strictest to the most permissive.
const (
	RefuseNoted Caution = iota // nobody has looked at the diff
	RefuseHeld
	AcceptRisky
)

// Options are the choices of the person who applies.
type Options struct {
	Caution Caution
	// Exclude has files and folders to leave out, as the user typed them.
	Exclude []string
	// Markers writes conflicts into the files instead of refusing.
	Markers bool
	// Paths, if any, has the only files and folders to apply now, as the user typed them.
	Paths []string
	// Chooser, if set, is asked about each hunk.
	Chooser *Chooser
	// Force lets a branch lose commits.
	Force bool
	// DryRun does everything but change the project and record the apply.
	DryRun bool
}

// Outcome describes what an apply or an undo changed.
type Outcome struct {
	// Files are the changes to the working tree.
	Files []git.Change
	// Renamed is how many files are among them twice, under their old name and their new one.
	Renamed int
	// HasRest is set if a later apply has more to bring.
	HasRest bool
	// Branch is the one that the files were applied on, or the one that was moved.
	Branch string
	// Commits is how many that branch has got, and Replaced how many it has lost.
	Commits, Replaced int
	Conflicts         []string
	// Refs are the refs that were set in addition to the branch. After an undo, they are those that remain.
	Refs     []string
	Warnings []string
}

// Target is a run and its Folder, locked against other applies.
type Target struct {
	// RolledBack has the IDs of the runs whose interrupted changes Open rolled back.
	RolledBack []string

	ctx     context.Context
	run     *store.Run
	store   git.Store
	project project.Project
	folder  *snapshot.Folder
	locks   []*os.File
}

// Open locks the run's Folder and rolls back any apply that was interrupted there.
func Open(ctx context.Context, run *store.Run) (*Target, error) {
	if err := run.CheckRelease(); err != nil {
		return nil, err
	}
	folder, err := snapshot.OpenFolder(run.Folder)
	if errors.Is(err, fs.ErrNotExist) {
		hint := "move it back, or review it anew in its new folder: qubicle diff %s | qubicle import"
		if run.IsStranded() && fsutil.Exists(string(run.Repository)) {
			hint = "in another checkout of the repository, qubicle apply %s takes --to . or --branch NAME"
		}
		return nil, failure.Hint(fmt.Errorf("the project of run %s is no longer at %s", run.ID, untrusted.Name(run.Folder)), hint, run.ID)
	} else if err != nil {
		return nil, err
	}
	t := &Target{ctx: ctx, run: run, folder: folder}
	t.project, err = project.At(ctx, run.Folder)
	if err == nil {
		err = t.lock()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// lock locks a file in the state folder, and then the run's ledger. It does not lock the project's own
// folder, because a sandbox could take that lock too.
func (t *Target) lock() error {
	path := filepath.Join(xdg.Locks(), fmt.Sprintf("project-%.16x", sha256.Sum256([]byte(t.run.Folder))))
	if err := fsutil.Touch(path); err != nil { // its time says when it was last unlocked
		return fmt.Errorf("cannot lock the project: %w", err)
	}
	held, err := lock.Wait(path)
	t.locks = append(t.locks, held)
	if err == nil {
		err = t.rollBackInterrupted()
	}
	if info, statErr := os.Stat(path); statErr != nil || len(t.RolledBack) > 0 {
		t.ctx = git.Recent(t.ctx, time.Now())
	} else { // a review must see what the lock's last holder has written
		t.ctx = git.Recent(t.ctx, info.ModTime())
	}
	if err == nil {
		held, err = t.run.LockLedger()
		t.locks = append(t.locks, held)
	}
	if err == nil && t.run.Pending != nil {
		return failure.Hint(fmt.Errorf("a change by run %s to %s was interrupted", t.run.ID, untrusted.Name(t.run.ChangingFolder())), "qubicle list there rolls it back")
	}
	return err
}

func (t *Target) unlock() {
	if len(t.locks) > 0 && t.locks[0] != nil {
		_ = os.Chtimes(t.locks[0].Name(), time.Time{}, time.Now()) // we have just opened it
	}
	for _, held := range t.locks {
		held.Close()
	}
	t.locks = nil
}

// Close unlocks the project.
func (t *Target) Close() {
	t.folder.Close()
	t.unlock()
}

// Project returns the project at the run's Folder.
func (t *Target) Project() project.Project { return t.project }

// pending returns the base, and the changes that lead from it to the run's Result.
func (t *Target) pending() (base string, changes []git.Change, err error) {
	if t.run.IsWhollyApplied() {
		return "", nil, failure.Hint(fmt.Errorf("run %s is already applied", t.run.ID), "qubicle undo %s takes it out again", t.run.ID)
	}
	err = t.openStore()
	if err == nil {
		base, err = t.run.Base(t.ctx)
	}
	if err == nil {
		changes, err = t.store.Changes(base, t.run.Result.Tree)
	}
	if err != nil || len(changes) > 0 {
		return base, changes, err
	}
	if last := t.run.LastJoin(t.run.Folder); last != nil && last.Of[len(last.Of)-1].Number > t.run.Result.Number {
		return "", nil, failure.Hint(fmt.Errorf("a later checkpoint of run %s is applied", t.run.ID), "to go back to this one, first qubicle undo %s", t.run.ID)
	}
	for _, successor := range t.run.Successors() {
		if successor.LastJoin(t.run.Folder) != nil {
			return "", nil, failure.Hint(fmt.Errorf("run %s continues run %s and is applied, so the project has its work", successor.ID, t.run.ID),
				"to go back to that state, first qubicle undo %s", successor.ID)
		}
	}
	return base, nil, nil
}

func (t *Target) openStore() (err error) {
	if err := t.run.CheckResult(); err != nil {
		return err
	}
	t.store, err = t.run.AppliedStore(t.ctx)
	return err
}

// Files merges the run's changes into the working tree: all of them or none.
func (t *Target) Files(options Options) (Outcome, error) {
	base, changes, err := t.pending()
	if err != nil {
		return Outcome{}, err
	}
	if t.run.IsHalfDone() && len(changes) > 0 && !options.Markers {
		return Outcome{}, failure.Hint(errors.New("nothing was applied, because the agent is in the middle of a merge or a rebase, so its files may lack work or hold conflict markers"),
			"have the agent finish or abort it, with qubicle resume %s if the run has ended; --markers applies the files as they are", t.run.Label())
	}
	moved, err := t.renames(base, changes)
	if err != nil {
		return Outcome{}, err
	}
	selected, err := t.selection(changes, options, moved)
	if err != nil {
		return Outcome{}, err
	}
	changes = slices.DeleteFunc(changes, func(c git.Change) bool { return !selected(c.Path) })
	if options.Chooser != nil { // which shows all that it applies
		changes, err = t.choose(options, base, changes, moved)
	} else if reading := t.run.Reading(); reading != nil && options.Caution != RefuseNoted && len(changes) > 0 {
		err = t.checkFilesRead(reading, base, selected)
	}
	if err != nil || len(changes) == 0 {
		return Outcome{}, err
	}
	branch := make(chan string, 1)
	go func() { branch <- t.project.Branch(t.ctx) }()
	m, err := t.review(changes, options)
	if err != nil {
		return Outcome{}, err
	}
	join := t.run.NewJoin(base, t.run.Result.Tree)
	inSteps := len(options.Paths) > 0 || options.Chooser != nil
	if len(options.Exclude) > 0 || inSteps {
		taken := make([]git.Entry, len(changes))
		for i, c := range changes {
			taken[i] = c.New()
		}
		join.To, err = t.store.TreeOf(base, taken)
	}
	join.Branch = exact.String(<-branch)
	outcome := Outcome{Files: m.Moves, Renamed: moved.countIn(m.Moves), Conflicts: m.Conflicts, HasRest: inSteps && join.To != t.run.Result.Tree, Branch: string(join.Branch)}
	if err != nil || options.DryRun {
		return outcome, err
	}
	// A checkpoint that is not the run's last word is applied in part, and a later apply adds to it.
	join.Partial = outcome.HasRest || t.run.Result.Checkpoint && (t.run.State == store.Running || t.run.Selected != 0)
	if err := t.run.Preserve(t.ctx, m.Transition, &join); err != nil {
		return Outcome{}, err
	}
	return outcome, t.commit(m, t.carriedPermissions(moved), nil, func(joins []store.Join) []store.Join {
		join.Files = m.Transition
		return append(joins, join)
	})
}

// review merges changes with the user's files, unless they are to be refused.
func (t *Target) review(changes []git.Change, options Options) (*change.Merged, error) {
	m, err := change.Editor{Folder: t.folder, Store: t.store}.Merge(changes, func() (map[string]bool, error) {
		findings, err := t.run.Review(t.ctx, t.project, t.store, changes)
		if err == nil {
			err = t.refusal(findings, options.Caution, "")
		}
		if err == nil && options.Caution == RefuseNoted {
			err = t.checkComplete(changes)
		}
		overwrite := map[string]bool{}
		for _, f := range findings {
			overwrite[string(f.Path)] = f.Replaces
		}
		return overwrite, err
	})
	if err == nil && len(m.Conflicts) > 0 && (!options.Markers || !m.Markable) {
		return nil, t.conflict(m)
	}
	return m, err
}

// checkComplete refuses an unreviewed apply if the agent may have moved work to somewhere
// that the apply does not cover: an ignored path, a stash or another branch.
func (t *Target) checkComplete(changes []git.Change) error {
	deletes := slices.ContainsFunc(changes, func(c git.Change) bool { return c.NewMode == git.Absent })
	if deletes && len(t.run.Result.LeftOut) > 0 || t.run.HasWorkAside() {
		return failure.WithStatus(failure.Refused, failure.Hint(
			errors.New("nothing was applied, because the agent may have moved work into an ignored path, a stash or another branch"),
			"read qubicle diff %s, then qubicle apply %[1]s", t.run.ID))
	}
	return nil
}

func (t *Target) conflict(m *change.Merged) error {
	id := t.run.ID
	hints := fmt.Sprintf("qubicle apply %s --exclude=%s leaves a file out", id, untrusted.Shell(m.Conflicts[0]))
	if m.Markable {
		hints += fmt.Sprintf("\n      qubicle apply %s --markers writes conflict markers for you to resolve", id)
	}
	if t.run.Sent.Repository {
		hints += fmt.Sprintf("\n      qubicle apply %s --branch NAME stores the work as a branch to merge", id)
	}
	return failure.Hint(fmt.Errorf("your own changes conflict with run %s, so nothing was changed:%s", id, pathlist.Of(m.Conflicts)), "%s", hints)
}

func (t *Target) refusal(findings []review.Finding, caution Caution, diffFlags string) error {
	var lines []string
	for _, f := range findings {
		if caution == RefuseNoted || caution == RefuseHeld && f.Level == review.Held {
			lines = append(lines, fmt.Sprintf("%-5s  %s: %s", f.Level, untrusted.Name(string(f.Path)), f.Reason))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	hint := "then apply with --accept-risky, or with --exclude PATH"
	if !slices.ContainsFunc(findings, func(f review.Finding) bool { return f.Level == review.Held }) {
		hint = "then qubicle apply " + t.run.ID
	}
	return failure.WithStatus(failure.Refused, failure.Hint(
		fmt.Errorf("nothing was applied, because these changes need your review first:%s", pathlist.Lines(lines)),
		"read qubicle diff %s%s, %s", t.run.ID, diffFlags, hint))
}
