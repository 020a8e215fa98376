// Package apply brings a run's work into the project, and takes it out again.
// Nothing else writes to a project.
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

// listed paths are enough for a message. qubicle show has them all.
const listed = 20

// Caution says which findings stop a change.
type Caution int

// From the most careful to the least.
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
}

// Outcome says what was done.
type Outcome struct {
	Files     int
	Commits   int
	Conflicts []string
	// Refs were made besides the branch.
	Refs    []string
	Warning string
}

// Target is a run and its project, locked against other applies.
type Target struct {
	// RolledBack has the runs whose interrupted changes Open has taken back.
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
	root := string(run.Project)
	folder, err := snapshot.OpenFolder(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, failure.Hint(fmt.Errorf("the project of run %s is no longer at %s", run.ID, untrusted.Name(root)),
			"move it back, or use: qubicle diff %s | git apply", run.ID)
	} else if err != nil {
		return nil, err
	}
	s := &Target{ctx: ctx, run: run, folder: folder}
	s.lock, err = lockProject(root)
	if err == nil {
		s.project, err = project.At(ctx, root)
	}
	if err == nil {
		err = s.rollBackInterrupted()
	}
	if err == nil {
		err = run.Reload()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	s.store = run.Store(ctx).Durable()
	return s, nil
}

// lockProject uses a file in the state folder. A sandbox could take a lock on the project itself.
func lockProject(root string) (*os.File, error) {
	path := filepath.Join(xdg.Locks(), fmt.Sprintf("project-%.16x", sha256.Sum256([]byte(root))))
	if err := fsutil.Touch(path); err != nil {
		return nil, fmt.Errorf("cannot lock the project: %w", err)
	}
	return lock.Wait(path)
}

// Close unlocks the project.
func (s *Target) Close() {
	s.folder.Close()
	s.lock.Close()
}

// Files merges the run's changes into the working tree: all of them or none.
func (s *Target) Files(options Options) (Outcome, error) {
	if s.run.InWorkingTree() {
		return Outcome{}, failure.Hint(fmt.Errorf("run %s is already applied", s.run.ID), "qubicle undo %s takes it out again", s.run.ID)
	}
	base, err := s.run.Base(s.ctx)
	if err != nil {
		return Outcome{}, err
	}
	for _, heir := range s.run.Successors() {
		if heir.InWorkingTree() && heir.Applied.Base == base {
			return Outcome{}, failure.Hint(fmt.Errorf("run %s continues run %s and is applied, so the project has its work", heir.ID, s.run.ID),
				"to go back to that state, first qubicle undo %s", heir.ID)
		}
	}
	changes, err := s.changes(base)
	if err != nil {
		return Outcome{}, err
	}
	moved, err := s.renames(base, changes)
	if err != nil {
		return Outcome{}, err
	}
	excluded, err := s.exclusion(changes, options.Exclude, moved)
	if err != nil {
		return Outcome{}, err
	}
	changes = slices.DeleteFunc(changes, excluded)
	if len(changes) == 0 {
		return Outcome{}, nil
	}
	findings, err := review.Files(s.ctx, s.project, s.store, changes)
	if err == nil {
		err = s.refusal(findings, options.Caution, "")
	}
	if err == nil && options.Caution == RefuseNoted {
		err = s.checkComplete(changes)
	}
	if err != nil {
		return Outcome{}, err
	}
	overwrite := map[string]bool{}
	for _, f := range findings {
		overwrite[string(f.Path)] = f.Replaces
	}
	m, err := s.merge(changes, overwrite)
	if err != nil {
		return Outcome{}, err
	}
	if len(m.conflicts) > 0 && (!options.Markers || !m.markable) {
		return Outcome{}, s.conflict(m)
	}
	applied := store.Applied{At: time.Now(), Files: &m.Transition, Tree: s.run.Result.Tree, Base: base}
	if s.run.Applied != nil {
		applied.Branch, applied.Refs = s.run.Applied.Branch, s.run.Applied.Refs
	}
	if len(options.Exclude) > 0 {
		taken := make([]git.Entry, len(changes))
		for i, c := range changes {
			taken[i] = c.New()
		}
		applied.Tree, err = s.store.TreeOf(base, taken)
		if err != nil {
			return Outcome{}, err
		}
	}
	return Outcome{Files: len(m.moves), Conflicts: m.conflicts}, s.commit(m, s.carriedPermissions(moved), &applied)
}

// checkComplete refuses to apply, unseen, changes that may be only half of a move.
func (s *Target) checkComplete(changes []git.Change) error {
	result := s.run.Result
	deletes := slices.ContainsFunc(changes, func(c git.Change) bool { return c.NewMode == git.Absent })
	aside := slices.ContainsFunc(result.Refs, func(r runproto.Ref) bool { return !strings.HasPrefix(r.Name, "refs/tags/") })
	if deletes && len(result.LeftOut) > 0 || aside {
		return failure.WithStatus(failure.Refused, failure.Hint(
			errors.New("nothing was applied, because the agent may have moved work into an ignored path, a stash or another branch"),
			"read qubicle diff %s, then qubicle apply %[1]s", s.run.ID))
	}
	return nil
}

func (s *Target) conflict(m *merged) error {
	id := s.run.ID
	ways := fmt.Sprintf("qubicle apply %s --exclude=%s leaves a file out", id, untrusted.Shell(m.conflicts[0]))
	if m.markable {
		ways += fmt.Sprintf("\n      qubicle apply %s --markers writes conflict markers for you to resolve", id)
	}
	if s.run.Sent.Repository {
		ways += fmt.Sprintf("\n      qubicle apply %s --branch NAME stores the work as a branch to merge", id)
	}
	return failure.Hint(fmt.Errorf("your own changes conflict with run %s, so nothing was changed:%s", id, list(m.conflicts)), "%s", ways)
}

// Undo takes an applied run out again. Edits made since then survive.
func (s *Target) Undo() (Outcome, error) {
	if s.run.Applied == nil {
		return Outcome{}, fmt.Errorf("run %s is not applied, so there is nothing to undo", s.run.ID)
	}
	if !s.run.InWorkingTree() {
		return Outcome{}, s.unpublish()
	}
	done := s.run.Applied.Files
	changes, err := s.store.Changes(done.After, done.Before)
	if err != nil {
		return Outcome{}, err
	}
	m, err := s.merge(changes, nil)
	if err != nil {
		return Outcome{}, err
	}
	if len(m.conflicts) > 0 {
		return Outcome{}, failure.Hint(fmt.Errorf("your changes since the apply conflict with undoing it, so nothing was changed:%s", list(m.conflicts)),
			"take those edits back, or move the files away, and try again")
	}
	var remains *store.Applied
	if s.run.Applied.Branch != "" {
		remains = &store.Applied{At: s.run.Applied.At, Branch: s.run.Applied.Branch, Refs: s.run.Applied.Refs}
	}
	return Outcome{Files: len(m.moves)}, s.commit(m, done.Permissions, remains)
}

// changes returns what the agent did to the files.
func (s *Target) changes(base string) ([]git.Change, error) {
	if err := errors.Join(s.run.CheckEnded(), s.run.CheckResult()); err != nil {
		return nil, err
	}
	return s.store.Changes(base, s.run.Result.Tree)
}

func (s *Target) refusal(findings []review.Finding, caution Caution, diffFlags string) error {
	var lines []string
	for _, f := range findings {
		if caution == RefuseNoted || caution == RefuseHeld && f.Level == review.Held {
			lines = append(lines, fmt.Sprintf("%-5s  %s: %s", f.Level, untrusted.Name(string(f.Path)), f.Reason))
		}
	}
	if len(lines) == 0 {
		return nil
	}
	cure := "then apply with --accept-risky, or with --exclude PATH"
	if !slices.ContainsFunc(findings, func(f review.Finding) bool { return f.Level == review.Held }) {
		cure = "then qubicle apply " + s.run.ID
	}
	return failure.WithStatus(failure.Refused, failure.Hint(
		fmt.Errorf("nothing was applied, because these changes need your eyes first:%s", clipped(lines)),
		"read qubicle diff %s%s, %s", s.run.ID, diffFlags, cure))
}

func list(paths []string) string {
	lines := make([]string, len(paths))
	for i, name := range paths {
		lines[i] = untrusted.Name(name)
	}
	return clipped(lines)
}

func clipped(lines []string) string {
	if len(lines) > listed {
		lines = append(lines[:listed:listed], fmt.Sprintf("and %d more", len(lines)-listed))
	}
	return "\n  " + strings.Join(lines, "\n  ")
}
