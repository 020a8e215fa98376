package store

import (
	"context"
	"path/filepath"
	"slices"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
)

func (r *Run) openStore(ctx context.Context, name string) git.Store {
	return git.OpenStore(ctx, filepath.Join(r.dir, name), r.objectFormat())
}

// createStore makes a store of the run. All but the sent one borrow from that.
func (r *Run) createStore(ctx context.Context, name string) (git.Store, error) {
	store, err := git.CreateStore(ctx, filepath.Join(r.dir, name), r.objectFormat())
	if err == nil {
		err = git.WriteShallow(store.Dir, r.snapshot(len(r.Syncs)).Shallow)
	}
	if err != nil || name == sentName {
		return store, err
	}
	return store, store.SetAlternates("../../" + sentName + "/objects")
}

// SentStore returns the store of what the guest was given, which lasts as long as the run.
func (r *Run) SentStore(ctx context.Context) git.Store { return r.openStore(ctx, sentName) }

// Store returns a store that reads every object of Result and of the run's history.
func (r *Run) Store(ctx context.Context) git.Store {
	if r.Result == nil {
		return r.withHistory(ctx, r.SentStore(ctx))
	}
	return r.withHistory(ctx, r.openStore(ctx, r.Result.Store))
}

func (r *Run) withHistory(ctx context.Context, store git.Store) git.Store {
	for _, run := range append([]*Run{r}, r.family()...) {
		if run.hasAppliedStore() {
			store.Repo = store.Borrowing(run.openStore(ctx, appliedName).Objects())
		}
		// Earlier releases kept what they had applied with the result.
		if run.Result != nil && (run == r || len(run.Joins) > 0 && run.State != Running) {
			store.Repo = store.Borrowing(run.openStore(ctx, run.Result.Store).Objects())
		}
	}
	return store
}

func (r *Run) hasAppliedStore() bool {
	return fsutil.Exists(filepath.Join(r.dir, appliedName, "objects/info/alternates")) // which createStore writes last
}

// AppliedStore is Store for whatever is computed from the history. What is written to it outlasts the
// checkpoints, but may refer to their objects until Preserve has been called.
func (r *Run) AppliedStore(ctx context.Context) (store git.Store, err error) {
	if !r.hasAppliedStore() {
		_, err = r.createStore(ctx, appliedName)
	}
	return r.withHistory(ctx, r.openStore(ctx, appliedName)).Durable(), err
}

// Preserve makes the applied store hold all of a change to the project, and of its join if that is not nil.
func (r *Run) Preserve(ctx context.Context, files change.Transition, join *Join) error {
	if r.IsCommand() { // which has no other store
		return nil
	}
	result := r.openStore(ctx, r.Result.Store)
	packs, err := result.Packs()
	if err == nil {
		err = git.LinkPacks(result.PackDir(), r.openStore(ctx, appliedName).PackDir(), packs)
	}
	if err != nil || len(r.family()) == 0 {
		return err
	}
	trees := []string{files.Before, files.After}
	if join != nil {
		trees = append(trees, join.trees()...)
	}
	return r.copyFromRelatives(ctx, trees)
}

// copyFromRelatives copies what the applied store lacks of trees from the stores of relatives.
func (r *Run) copyFromRelatives(ctx context.Context, trees []string) error {
	all, err := r.AppliedStore(ctx)
	if err != nil {
		return err
	}
	return git.CopyTrees(r.openStore(ctx, appliedName), all, trees...)
}

// WithEarlierResults returns a view of objects that also has the files of the run's checkpoints, and of the runs that it continues.
func (r *Run) WithEarlierResults(ctx context.Context, objects git.Repo) git.Repo {
	for _, run := range append([]*Run{r}, r.family()...) {
		if run != r && !slices.ContainsFunc(r.Lineage, func(p Point) bool { return p.Run == run.ID }) {
			continue
		}
		for _, result := range run.Results() {
			objects = objects.Borrowing(run.openStore(ctx, result.Store).Objects())
		}
	}
	return objects
}
