package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"qubicle/internal/failure"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// Diff returns the changes to the files, or each of the commits.
func Diff(ctx context.Context, run *store.Run, commits bool) (review.Diff, error) {
	if commits && len(run.Result.Tips()) == 0 {
		return review.Diff{}, fmt.Errorf("run %s has no commits", run.ID)
	}
	if commits {
		return review.CommitDiff(run.Store(ctx), run.Users().Commits(), run.Result.Tips())
	}
	base, err := run.ShownBase(ctx)
	if err != nil {
		return review.Diff{}, err
	}
	return review.TreeDiff(run.Store(ctx), base, run.Result.Tree, true)
}

// RecordCommits records that a person has read all of the run's commits. If those of its
// HEAD add up to the changes to the files, and have shown all text, these count as read too.
func RecordCommits(ctx context.Context, run *store.Run, commits review.Diff) error {
	hidesText, err := commits.MayHideText()
	if err != nil {
		return err
	}
	files, err := Diff(ctx, run, false)
	if err != nil {
		return err
	}
	var committed []git.Change
	if objects := run.Store(ctx); run.Result.Head != "" {
		committed, err = objects.Changes(cmp.Or(run.Snapshot().Head, objects.Format.EmptyTree()), run.Result.Head)
		if err != nil {
			return err
		}
	}
	return run.RecordReading(func(r *store.Reading) {
		r.Tips = run.Result.Tips()
		if !hidesText && slices.Equal(committed, files.Changes()) {
			r.Saw(committed, files.Covers)
		}
	})
}

// Compare returns the changes that turn the files of run a into those of run b.
func Compare(ctx context.Context, a, b *store.Run, say Say) (review.Diff, error) {
	if a.Sent.Format != b.Sent.Format {
		return review.Diff{}, failure.Hint(fmt.Errorf("run %s uses %s and run %s uses %s, so git cannot compare them", a.ID, a.Sent.Format, b.ID, b.Sent.Format),
			"read qubicle diff of each")
	}
	if a.Snapshot().Tree != b.Snapshot().Tree {
		say("the two runs started from different files, so this also shows those differences")
	}
	both := a.Store(ctx)
	both.Repo = both.Borrowing(b.Store(ctx).Objects())
	return review.TreeDiff(both, a.Result.Tree, b.Result.Tree, true)
}

// Narrow limits a diff to the paths that the user typed. It reports whether any of them is changed.
func Narrow(diff review.Diff, run *store.Run, typed []string, say Say) (_ review.Diff, changed bool, err error) {
	var names []string
	for _, text := range typed {
		switch name, err := review.FindTyped(string(run.Project), text, diff.Changes()); {
		case errors.Is(err, review.ErrUnchanged):
			say("%v", err)
		case err != nil:
			return diff, false, err
		default:
			names = append(names, name)
		}
	}
	return diff.Only(names...), len(typed) == 0 || len(names) > 0, nil
}
