package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
)

// Ancestor is a run that another continues, directly or not.
type Ancestor struct {
	ID string `json:"id"`
	// Applied is what the project had of it when it was dropped. The store of the
	// run that continues it holds that tree.
	Applied string `json:"applied,omitempty"`
}

// Base returns the tree that the run's changes are measured against: what the
// project has now of the newest ancestor that is applied, or else what the first
// was sent.
func (r *Run) Base(ctx context.Context) (string, error) {
	for _, a := range slices.Backward(r.Lineage) {
		if a.Applied != "" {
			return a.Applied, nil
		}
		ancestor, err := open(a.ID)
		if _, unreadable := errors.AsType[*Unreadable](err); unreadable {
			return "", fmt.Errorf("cannot tell whether run %s, which run %s continues, is applied: %w", a.ID, r.ID, err)
		}
		if err == nil && ancestor.InWorkingTree() {
			return ancestor.Applied.Tree, r.copyApplied(ctx, ancestor)
		}
	}
	return r.FirstSent(), nil
}

// FirstSent returns the project's files as the first run of the lineage got them.
func (r *Record) FirstSent() string { return cmp.Or(r.Origin, r.Sent.Tree) }

// copyApplied brings what the project has of an ancestor into the run's own store.
func (r *Run) copyApplied(ctx context.Context, ancestor *Run) error {
	sent, tree := git.OpenStore(ctx, filepath.Join(r.dir, sentName), r.objectFormat()), ancestor.Applied.Tree
	if _, err := sent.Output("cat-file", "-e", tree); !git.No(err) {
		return err
	}
	return ancestor.Store(ctx).Durable().Run(git.Terminated([]string{tree, "^" + r.Origin}, '\n'), nil,
		"pack-objects", "--quiet", "--revs", "--window=0", filepath.Join(sent.PackDir(), "pack"))
}

// Continue makes the parcel for a run that starts where from stopped.
func (r *Run) Continue(ctx context.Context, from *Run) (_ *project.Bundle, err error) {
	if err := errors.Join(from.CheckEnded(), from.CheckResult()); err != nil {
		return nil, err
	}
	r.Continues, r.Sent, r.Origin = from.ID, from.Sent, from.FirstSent()
	r.Lineage = append(slices.Clip(from.Lineage), Ancestor{ID: from.ID})
	if from.InWorkingTree() {
		r.Sent.Tree = from.Applied.Tree
	} else {
		r.Sent.Tree, err = from.Base(ctx)
	}
	if err != nil {
		return nil, err
	}
	kept := []string{r.Sent.Tree, r.Sent.Head, r.Origin}
	for _, a := range r.Lineage {
		kept = append(kept, a.Applied)
	}
	return project.Repack(ctx, r.Scratch(), from.Store(ctx), from.asLeft(), kept...)
}

// asLeft describes the workspace as the agent left it.
func (r *Record) asLeft() runproto.Manifest {
	m := r.Sent
	m.Tree, m.Head, m.Refs = r.Result.Tree, cmp.Or(r.Result.Head, m.Head), slices.Clip(r.Result.Refs)
	if m.Head == "" {
		return m
	}
	taken := func(name string) bool {
		return slices.ContainsFunc(m.Refs, func(ref runproto.Ref) bool { return runproto.RefsClash(ref.Name, name) })
	}
	users, agents := string(r.Sent.Branch), cmp.Or(r.Result.Branch, string(r.Sent.Branch))
	m.Branch = exact.String(agents)
	if taken(agents) {
		m.Branch = ""
	}
	// A branch whose commits HEAD holds does not come back, so the user's is made anew.
	if users != "" && r.Sent.Head != "" && !runproto.RefsClash(users, agents) && !taken(users) && runproto.PlainRef(users) {
		m.Refs = append(m.Refs, runproto.Ref{Name: users, ID: r.Sent.Head})
	}
	return m
}

// Successors returns the runs that continue r, directly or not.
func (r *Run) Successors() []*Run {
	all, _, _ := List(string(r.Project)) // one that cannot be read needs nothing of r
	return slices.DeleteFunc(all, func(other *Run) bool { return other.indexOfAncestor(r) < 0 })
}

func (r *Run) indexOfAncestor(ancestor *Run) int {
	return slices.IndexFunc(r.Lineage, func(a Ancestor) bool { return a.ID == ancestor.ID })
}

// updateSuccessors tells r's heirs what the project has of it, since they will not be able to ask.
func (r *Run) updateSuccessors() error {
	if !r.InWorkingTree() {
		return nil
	}
	for _, successor := range r.Successors() {
		if successor.State == Running {
			return failure.Hint(fmt.Errorf("run %s continues run %s, and is still running", successor.ID, r.ID), "drop it afterwards")
		}
		if successor.Result == nil {
			continue
		}
		if err := successor.copyApplied(context.Background(), r); err != nil {
			return err
		}
		successor.Lineage[successor.indexOfAncestor(r)].Applied = r.Applied.Tree
		if err := successor.Save(); err != nil {
			return err
		}
	}
	return nil
}
