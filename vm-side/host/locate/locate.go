// Package locate finds the project and the runs that a command acts on. It first cleans up
// after any qubicle command that was killed in that project.
package locate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// Finder finds what a command acts on.
type Finder struct {
	// Dir is where it starts, or "" for the current folder.
	Dir string
	// Say reports what it has cleaned up.
	Say func(format string, args ...any)
}

// recoverAround cleans up after killed commands in the projects at, above
// and below dir. An empty dir means every project.
func (f Finder) recoverAround(ctx context.Context, dir string) error {
	rolledBack, err := apply.Recover(ctx, dir)
	SayRolledBack(rolledBack, f.Say)
	return err
}

// Project returns the project around the current folder, after recovering it.
// Every command that uses that project starts here.
func (f Finder) Project(ctx context.Context) (project.Project, error) {
	proj, err := project.Find(ctx, cmp.Or(f.Dir, "."))
	if err == nil {
		err = f.recoverAround(ctx, proj.Root)
	}
	if err == nil && proj.Distrusted != nil {
		f.Say("a git repository here is treated as plain files, because %v", proj.Distrusted)
	}
	return proj, err
}

// Runs returns the runs of the current project or of all, newest first. Those of a removed worktree
// belong to every checkout of its repository.
func (f Finder) Runs(ctx context.Context, everywhere bool) ([]*store.Run, error) {
	var project project.Project
	var err error
	if everywhere {
		err = f.recoverAround(ctx, "")
	} else {
		project, err = f.Project(ctx)
	}
	if err != nil {
		return nil, err
	}
	store.Sweep()
	found, unreadable, err := store.List("")
	belongs := BelongsTo(project)
	found = slices.DeleteFunc(found, func(run *store.Run) bool { return !everywhere && !belongs(run) })
	for _, u := range unreadable {
		f.Say("%v", u)
	}
	return found, err
}

// BelongsTo returns the test for the runs of a project.
func BelongsTo(p project.Project) func(*store.Run) bool {
	repository := p.Repository()
	return func(run *store.Run) bool {
		return string(run.Project) == p.Root || string(run.Repository) == repository && run.IsStranded()
	}
}

// Run returns the run that args name, or else this project's latest run. The function when
// returns the time by which runs are compared; nil means the start time.
func (f Finder) Run(ctx context.Context, args []string, when func(*store.Run) time.Time) (*store.Run, error) {
	if len(args) > 0 {
		run, err := store.Find(args[0])
		if err == nil && run.Session {
			err = run.SessionError()
		} else if err == nil {
			err = f.recoverAround(ctx, run.ChangingFolder())
		}
		if err != nil {
			return run, err
		}
		return run, run.Reload()
	}
	project, err := f.Project(ctx)
	if err != nil {
		return nil, err
	}
	if when == nil {
		when = func(run *store.Run) time.Time { return run.Started }
	}
	run, err := store.Latest(func(run *store.Run) bool { return string(run.Project) == project.Root }, when)
	if run == nil && err == nil {
		err = noRuns(project)
	}
	return run, err
}

// ProjectToRun is Project for a command that gives the project to a sandbox. It refuses a
// project that contains the home folder.
func (f Finder) ProjectToRun(ctx context.Context) (project.Project, error) {
	project, err := f.Project(ctx)
	if err != nil {
		return project, err
	}
	return project, project.Check()
}

// ProjectFor is ProjectToRun, unless the sandbox is to have no project. The folder then only says where it is listed.
func (f Finder) ProjectFor(ctx context.Context, access runproto.Access) (project.Project, error) {
	if access == runproto.NoAccess {
		return project.Find(ctx, cmp.Or(f.Dir, "."))
	}
	return f.ProjectToRun(ctx)
}

// LiveRun is Run for a command that talks to a live run and leaves the project alone.
// Without a name, it prefers the project's latest live run to a later one that has ended.
func (f Finder) LiveRun(ctx context.Context, args []string) (run *store.Run, err error) {
	if len(args) > 0 {
		run, err = store.Find(args[0])
	} else {
		run, err = f.Run(ctx, nil, func(run *store.Run) time.Time {
			if run.State == store.Running {
				return run.Started.AddDate(100, 0, 0)
			}
			return run.Started
		})
	}
	if err != nil {
		return nil, err
	}
	return run, checkWhole(run)
}

// LiveRuns is LiveRun for any number of runs and groups.
func (f Finder) LiveRuns(ctx context.Context, args []string) (runs []*store.Run, err error) {
	if len(args) == 0 {
		run, err := f.LiveRun(ctx, nil)
		return []*store.Run{run}, err
	}
	for _, typed := range args {
		found, err := store.FindSeveral(typed)
		if err != nil {
			return nil, err
		}
		runs = appendNew(runs, slices.CompactFunc(found, func(a, b *store.Run) bool { return a.Index == b.Index })) // without those that were resumed
		if err := checkWhole(found[0]); err != nil {
			return nil, err
		}
	}
	return runs, nil
}

// appendNew leaves out the runs that the user has named twice.
func appendNew(runs, more []*store.Run) []*store.Run {
	for _, run := range more {
		if run.ID == "" || !slices.ContainsFunc(runs, func(other *store.Run) bool { return other.ID == run.ID }) { // a damaged run has no ID
			runs = append(runs, run)
		}
	}
	return runs
}

func checkWhole(run *store.Run) error {
	if run.Selected != 0 {
		return failure.Hint(errors.New("this command takes a whole run, not one of its checkpoints"), "leave out @%d", run.Selected)
	}
	return nil
}

// LastApplied returns the run that a bare undo means: of this project's runs, and of those that were
// applied to it with --to, the one that was applied last. If a command has changed the
// project since, it returns that too, and then a run only if that is applied.
func (f Finder) LastApplied(ctx context.Context) (run, command *store.Run, _ error) {
	project, err := f.Project(ctx)
	if err != nil {
		return nil, nil, err
	}
	when := func(run *store.Run) time.Time {
		_, _, at := run.LastStep(project.Root)
		return at
	}
	run, err = store.Latest(func(run *store.Run) bool {
		return string(run.Project) == project.Root || run.LastJoin(project.Root) != nil
	}, when)
	if err != nil {
		return nil, nil, err
	}
	var last time.Time
	if run != nil {
		last = when(run)
	}
	isApplied := !last.IsZero()
	for _, other := range store.Commands(project.Root) {
		if when(other).After(last) {
			command, last = other, when(other)
		}
	}
	switch {
	case command != nil && !isApplied:
		return nil, command, nil
	case run == nil:
		return nil, nil, fmt.Errorf("there is nothing to undo: %w", noRuns(project))
	}
	return run, command, nil
}

func noRuns(p project.Project) error {
	return failure.Hint(fmt.Errorf("%s has no runs", untrusted.Name(p.Root)), "qubicle run -- CMD makes one; qubicle list --all shows those of other projects")
}

// SayRolledBack prints a notice for each run whose interrupted change was rolled back.
func SayRolledBack(ids []string, say func(format string, args ...any)) {
	for _, id := range ids {
		say("an interrupted change by run %s was rolled back", id)
	}
}
