// Package apply writes a run's changes into the project, and undoes them. No other package
// writes a run's changes to a project.
package apply

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// maxListed is how many paths a message lists. qubicle show lists them all.
const maxListed = 20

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
	// DryRun does everything but change the project and record the apply.
	DryRun bool
}

// Outcome describes what an apply or an undo changed.
type Outcome struct {
	// Files are the changes to the working tree.
	Files []git.Change
	// HasRest is set if a later apply has more to bring.
	HasRest   bool
	Commits   int
	Conflicts []string
	// Refs are the refs that were created in addition to the branch.
	Refs    []string
	Warning string
}

// Target is a run and its project, locked against other applies.
type Target struct {
	// RolledBack has the IDs of the runs whose interrupted changes Open rolled back.
	RolledBack []string

	ctx     context.Context
	run     *store.Run
	store   git.Store
	project project.Project
	folder  *snapshot.Folder
	lock    *os.File
}

// Open locks the run's project and rolls back any apply that was interrupted there.
func Open(ctx context.Context, run *store.Run) (*Target, error) {
	if err := run.CheckRelease(); err != nil {
		return nil, err
	}
	root := string(run.Project)
	folder, err := snapshot.OpenFolder(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, failure.Hint(fmt.Errorf("the project of run %s is no longer at %s", run.ID, untrusted.Name(root)),
			"move it back, or review it anew in its new folder: qubicle diff %s | qubicle import", run.ID)
	} else if err != nil {
		return nil, err
	}
	t := &Target{ctx: ctx, run: run, folder: folder}
	t.lock, err = lockProject(root)
	if err == nil {
		t.project, err = project.At(ctx, root)
	}
	if err == nil {
		err = t.rollBackInterrupted()
	}
	if err == nil {
		err = run.Reload()
	}
	if err != nil {
		t.Close()
		return nil, err
	}
	t.store = run.Store(ctx).Durable()
	return t, nil
}

// lockProject locks a file in the state folder. It does not lock the project's own folder,
// because a sandbox could take that lock too.
func lockProject(root string) (*os.File, error) {
	path := filepath.Join(xdg.Locks(), fmt.Sprintf("project-%.16x", sha256.Sum256([]byte(root))))
	if err := fsutil.Touch(path); err != nil {
		return nil, fmt.Errorf("cannot lock the project: %w", err)
	}
	return lock.Wait(path)
}

// Close unlocks the project.
func (t *Target) Close() {
	t.folder.Close()
	t.lock.Close()
}

// Files merges the run's changes into the working tree: all of them or none.
func (t *Target) Files(options Options) (Outcome, error) {
	if t.run.InWorkingTree() && !t.run.Applied.Partial {
		return Outcome{}, failure.Hint(fmt.Errorf("run %s is already applied", t.run.ID), "qubicle undo %s takes it out again", t.run.ID)
	}
	base, err := t.run.Base(t.ctx)
	if err != nil {
		return Outcome{}, err
	}
	for _, successor := range t.run.Successors() {
		if successor.InWorkingTree() && successor.Applied.Base == base {
			return Outcome{}, failure.Hint(fmt.Errorf("run %s continues run %s and is applied, so the project has its work", successor.ID, t.run.ID),
				"to go back to that state, first qubicle undo %s", successor.ID)
		}
	}
	changes, err := t.changes(base)
	if err == nil {
		err = t.run.KeepResult(t.ctx)
	}
	if err != nil {
		return Outcome{}, err
	}
	t.store = t.run.LastingStore(t.ctx).Durable()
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
		err = t.checkFilesRead(reading, selected)
	}
	if err != nil || len(changes) == 0 {
		return Outcome{}, err
	}
	findings, err := review.Files(t.ctx, t.project, t.store, changes)
	if err == nil {
		err = t.refusal(findings, options.Caution, "")
	}
	if err == nil && options.Caution == RefuseNoted {
		err = t.checkComplete(changes)
	}
	if err != nil {
		return Outcome{}, err
	}
	overwrite := map[string]bool{}
	for _, f := range findings {
		overwrite[string(f.Path)] = f.Replaces
	}
	m, err := t.merge(changes, overwrite)
	if err != nil {
		return Outcome{}, err
	}
	if len(m.conflicts) > 0 && (!options.Markers || !m.markable) {
		return Outcome{}, t.conflict(m)
	}
	applied := t.newApplied(m, base)
	inSteps := len(options.Paths) > 0 || options.Chooser != nil
	if len(options.Exclude) > 0 || inSteps {
		taken := make([]git.Entry, len(changes))
		for i, c := range changes {
			taken[i] = c.New()
		}
		applied.Tree, err = t.store.TreeOf(base, taken)
		if err != nil {
			return Outcome{}, err
		}
	}
	outcome := Outcome{Files: m.moves, Conflicts: m.conflicts, HasRest: inSteps && applied.Tree != t.run.Result.Tree}
	if options.DryRun {
		return outcome, nil
	}
	applied.Partial = applied.Partial || outcome.HasRest
	return outcome, t.commit(m, t.carriedPermissions(moved), &applied)
}

// newApplied returns the record of an apply. A checkpoint that is not the run's last word
// is applied in part, and a later apply adds to it.
func (t *Target) newApplied(m *merged, base string) store.Applied {
	run := t.run
	applied := store.Applied{
		At: time.Now(), Files: &m.Transition, Tree: run.Result.Tree, Base: base, Sent: run.FirstSent(),
		Partial: run.Result.Checkpoint && (run.State == store.Running || run.Selected != 0),
	}
	if run.Applied != nil {
		applied.Branch, applied.Refs = run.Applied.Branch, run.Applied.Refs
	}
	if run.InWorkingTree() {
		applied.Previous = run.Applied
	}
	return applied
}

// checkComplete refuses an unreviewed apply if the agent may have moved work to somewhere
// that the apply does not cover: an ignored path, a stash or another branch.
func (t *Target) checkComplete(changes []git.Change) error {
	result := t.run.Result
	deletes := slices.ContainsFunc(changes, func(c git.Change) bool { return c.NewMode == git.Absent })
	hasOtherRefs := slices.ContainsFunc(result.Refs, func(r runproto.Ref) bool { return !strings.HasPrefix(r.Name, "refs/tags/") })
	if deletes && len(result.LeftOut) > 0 || hasOtherRefs {
		return failure.WithStatus(failure.Refused, failure.Hint(
			errors.New("nothing was applied, because the agent may have moved work into an ignored path, a stash or another branch"),
			"read qubicle diff %s, then qubicle apply %[1]s", t.run.ID))
	}
	return nil
}

func (t *Target) conflict(m *merged) error {
	id := t.run.ID
	hints := fmt.Sprintf("qubicle apply %s --exclude=%s leaves a file out", id, untrusted.Shell(m.conflicts[0]))
	if m.markable {
		hints += fmt.Sprintf("\n      qubicle apply %s --markers writes conflict markers for you to resolve", id)
	}
	if t.run.Sent.Repository {
		hints += fmt.Sprintf("\n      qubicle apply %s --branch NAME stores the work as a branch to merge", id)
	}
	return failure.Hint(fmt.Errorf("your own changes conflict with run %s, so nothing was changed:%s", id, list(m.conflicts)), "%s", hints)
}

// Undo reverts an applied run. It keeps the edits that the user has made since.
func (t *Target) Undo() (Outcome, error) {
	if t.run.Applied == nil {
		return Outcome{}, fmt.Errorf("run %s is not applied, so there is nothing to undo", t.run.ID)
	}
	if !t.run.InWorkingTree() {
		return Outcome{}, t.unpublish()
	}
	t.store = t.run.LastingStore(t.ctx).Durable()
	done := t.run.Applied.Files
	changes, err := t.store.Changes(done.After, done.Before)
	if err != nil {
		return Outcome{}, err
	}
	m, err := t.merge(changes, nil)
	if err != nil {
		return Outcome{}, err
	}
	if len(m.conflicts) > 0 {
		return Outcome{}, failure.Hint(fmt.Errorf("your changes since the apply conflict with undoing it, so nothing was changed:%s", list(m.conflicts)),
			"take those edits back, or move the files away, and try again")
	}
	var remains *store.Applied
	if last := t.run.Applied; last.Previous != nil || last.Branch != "" {
		remains = new(*cmp.Or(last.Previous, &store.Applied{At: last.At}))
		remains.Branch, remains.Refs = last.Branch, last.Refs
	}
	return Outcome{Files: m.moves}, t.commit(m, done.Permissions, remains)
}

// changes returns what the agent did to the files.
func (t *Target) changes(base string) ([]git.Change, error) {
	if err := t.run.CheckResult(); err != nil {
		return nil, err
	}
	return t.store.Changes(base, t.run.Result.Tree)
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
		fmt.Errorf("nothing was applied, because these changes need your review first:%s", clipped(lines)),
		"read qubicle diff %s%s, %s", t.run.ID, diffFlags, hint))
}

func list(paths []string) string {
	lines := make([]string, len(paths))
	for i, name := range paths {
		lines[i] = untrusted.Name(name)
	}
	return clipped(lines)
}

func clipped(lines []string) string {
	if len(lines) > maxListed {
		lines = append(lines[:maxListed:maxListed], fmt.Sprintf("and %d more", len(lines)-maxListed))
	}
	return "\n  " + strings.Join(lines, "\n  ")
}
