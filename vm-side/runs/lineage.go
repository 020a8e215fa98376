package runs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/workspace"
)

// Ancestor is a run that another continues, directly or not. The other's store
// holds both of these trees.
type Ancestor struct {
	ID     string `json:"id"`
	Result string `json:"result"`
	// Applied is what the project had of it when it was continued, or dropped.
	Applied string `json:"applied,omitempty"`
}

// appliedFrom returns what the project has of run, the ancestor's record, if that
// is one of the ancestor's trees.
func (a Ancestor) appliedFrom(run *Record) string {
	if run.InWorkingTree() && (run.Applied.Tree == a.Result || run.Applied.Tree == a.Applied) {
		return run.Applied.Tree
	}
	return ""
}

// Base returns the tree that the run's changes are measured against: the newest
// of its ancestors' that the project has now, or else what the first was sent.
func (r *Run) Base() string {
	for _, a := range slices.Backward(r.Lineage) {
		tree := a.Applied
		if ancestor, err := open(a.ID); err == nil {
			tree = a.appliedFrom(&ancestor.Record)
		}
		if tree != "" {
			return tree
		}
	}
	return r.FirstSent()
}

// FirstSent returns the project's files as the first run of the lineage got them.
func (r *Record) FirstSent() string { return cmp.Or(r.Origin, r.Sent.Tree) }

// Continue makes the parcel for a run that starts where from stopped.
func (r *Run) Continue(ctx context.Context, from *Run) (*workspace.Parcel, error) {
	if err := errors.Join(from.CheckEnded(), from.CheckResult()); err != nil {
		return nil, err
	}
	parent := Ancestor{ID: from.ID, Result: from.Result.Tree}
	if from.InWorkingTree() {
		parent.Applied = from.Applied.Tree
	}
	r.Continues, r.Sent, r.Origin, r.Lineage = from.ID, from.Sent, from.FirstSent(), append(slices.Clip(from.Lineage), parent)
	r.Sent.Tree = r.Base()

	start := from.Sent
	start.Tree, start.Head, start.Refs = from.Result.Tree, cmp.Or(from.Result.Head, start.Head), from.Result.Refs
	// The agent has left the branch, and the name is now for other commits.
	if branch := string(start.Branch); slices.ContainsFunc(start.Refs, func(ref workspace.Ref) bool {
		return fsutil.Within(ref.Name, branch) || fsutil.Within(branch, ref.Name)
	}) && start.Head != "" {
		start.Branch = ""
	}
	kept := []string{r.Sent.Head, r.Origin}
	for _, a := range r.Lineage {
		kept = append(kept, a.Result, a.Applied)
	}
	return workspace.Repack(ctx, r.Scratch(), from.Store(ctx), start, kept...)
}

// bequeath tells the runs that continue r what the project has of it, since they
// will not be able to ask.
func (r *Run) bequeath() error {
	if r.Result == nil {
		return nil
	}
	all, _ := List(string(r.Project)) // one that cannot be read has no use for it
	for _, heir := range all {
		i := slices.IndexFunc(heir.Lineage, func(a Ancestor) bool { return a.ID == r.ID })
		if i < 0 {
			continue
		}
		a := &heir.Lineage[i]
		if applied := a.appliedFrom(&r.Record); applied != a.Applied {
			if heir.State == Running {
				return failure.Hint(fmt.Errorf("run %s continues run %s, and is still running", heir.ID, r.ID), "drop it afterwards")
			}
			a.Applied = applied
			if err := heir.Save(); err != nil {
				return err
			}
		}
	}
	return nil
}
