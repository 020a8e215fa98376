// Package review finds the changes that the user must read before they reach the project.
// A held change would take effect on the host without any deliberate action. A noted
// change takes effect when the project is built.
package review

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/exact"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/project"
)

// Level is how closely the user must review a change.
type Level string

// The levels of a Finding.
const (
	Held  Level = "held"
	Noted Level = "noted"
)

// Finding is the reason why one path is held or noted.
type Finding struct {
	Path   exact.String `json:"path"`
	Level  Level        `json:"level"`
	Reason string       `json:"reason"`
	// Replaces is set for an ignored file that the guest never saw and would overwrite.
	Replaces bool `json:"-"`
}

// reviewer checks changes against the current state of the project.
type reviewer struct {
	ctx      context.Context
	project  project.Project
	folder   *snapshot.Folder
	store    git.Store
	changes  []git.Change
	findings []Finding
}

// Files reviews changes that are to be written into the project. It adds the findings that the caller has made.
func Files(ctx context.Context, project project.Project, store git.Store, changes []git.Change, more ...Finding) ([]Finding, error) {
	return review(ctx, project, store, changes, true, nil, more...)
}

// Command is Files for a command's changes. Those in an output folder are expected to be ignored, and nobody reads their content.
func Command(ctx context.Context, project project.Project, store git.Store, changes []git.Change, isOutput map[string]bool) ([]Finding, error) {
	findings, err := review(ctx, project, store, changes, true, isOutput)
	return slices.DeleteFunc(findings, func(f Finding) bool { return f.Level == Noted && isOutput[string(f.Path)] }), err
}

// Commits reviews the changes of commits that are to become a branch. A path
// may appear many times, and every version counts: any can be checked out.
func Commits(ctx context.Context, project project.Project, store git.Store, changes []git.Change) ([]Finding, error) {
	return review(ctx, project, store, changes, false, nil)
}

func review(ctx context.Context, project project.Project, store git.Store, changes []git.Change, toDisk bool, isOutput map[string]bool, more ...Finding) ([]Finding, error) {
	if len(changes) == 0 {
		return nil, nil
	}
	folder, err := snapshot.OpenFolder(project.Root)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	r := &reviewer{ctx: git.Glance(ctx), project: project, folder: folder, store: store, changes: changes}
	// Each of these checks waits for git, so it works beside the others, on a reviewer of its own.
	forms, content := *r, *r
	content.changes = slices.DeleteFunc(slices.Clone(changes), func(c git.Change) bool { return isOutput[c.Path] })
	var reading errgroup.Group
	defer func() { _ = reading.Wait() }() // after an earlier error
	reading.Go(func() error { return errors.Join(content.checkContent(), content.checkUnignored()) })
	if toDisk {
		reading.Go(forms.checkStoredForms)
	}
	ignored := map[string]bool{}
	for _, repo := range r.repositories() {
		var ignoring errgroup.Group
		ignoring.Go(func() error { return r.ignored(repo, ignored) })
		if err := errors.Join(r.checkPlaces(repo), ignoring.Wait()); err != nil {
			return nil, err
		}
	}
	if toDisk {
		if err := errors.Join(r.checkUnsent(ignored), r.checkSparse()); err != nil {
			return nil, err
		}
	}
	r.checkNames()
	r.checkRepositories()
	if err := r.checkLinks(); err != nil {
		return nil, err
	}
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	r.findings = slices.Concat(r.findings, forms.findings, content.findings, more)
	for _, c := range content.changes {
		if ignored[c.Path] {
			r.add(c.Path, Held, "you have git ignore it, so git status will not show it")
		}
	}
	// Keep one finding for each path: the first one at the most severe level.
	slices.SortStableFunc(r.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Level, b.Level))
	})
	return slices.CompactFunc(r.findings, func(a, b Finding) bool { return a.Path == b.Path }), nil
}

func (r *reviewer) add(path string, level Level, reason string) {
	r.findings = append(r.findings, Finding{Path: exact.String(path), Level: level, Reason: reason})
}

// checkPlaces looks at all changes, since a hook may lead out of its own repository.
func (r *reviewer) checkPlaces(repo *repository) error {
	places, err := FindPlaces(r.ctx, repo.Project, repo.Lister(r.ctx, r.store), r.project.Root)
	if err != nil {
		return err
	}
	for _, c := range r.changes {
		if reason := cmp.Or(places.Reason(c.Path, c.NewMode), places.Reason(c.Path, c.OldMode)); reason != "" {
			r.add(c.Path, Held, reason)
		}
	}
	return nil
}

func (r *reviewer) checkNames() {
	for _, c := range r.changes {
		if c.NewMode != git.Absent && c.OldMode == git.Absent && hasHidden(c.Path) {
			r.add(c.Path, Held, "its name holds a hidden character")
		}
		if c.NewMode == git.Executable && c.OldMode != git.Executable {
			r.add(c.Path, Noted, "a new executable")
		}
		if reason := notedIndex().match(c.Path); reason != "" {
			r.add(c.Path, Noted, reason)
		}
		// The lists of names will always lag behind the tools.
		if top, _, _ := strings.Cut(c.Path, "/"); top[0] == '.' && c.OldMode == git.Absent {
			if info, _ := r.folder.Lstat(top); info.Mode == git.Absent {
				r.add(c.Path, Noted, "a new hidden file or folder, which some tool may load")
			}
		}
	}
}

// hasHidden reports whether a name contains a hidden character. Unusual white space does
// not count, because quoting makes it visible.
func hasHidden(name string) bool {
	previous := '/'
	for _, r := range name {
		if hidden(previous, r) {
			return true
		}
		previous = r
	}
	return false
}
