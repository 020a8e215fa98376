package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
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

// Base returns the tree that Result's changes are measured against. That is what the
// project has now of this run or of its newest ancestor that is applied, or else the
// user's files as the guest got them.
func (r *Run) Base(ctx context.Context) (string, error) {
	// A run that is wholly applied shows all its changes, however many steps that took.
	for applied := r.Applied; applied != nil && r.Applied.Partial; applied = applied.Previous {
		if applied.Sent == r.FirstSent() {
			return applied.Tree, nil
		}
	}
	if r.isSynced() { // the sync brought whatever was applied of the ancestors
		return r.FirstSent(), nil
	}
	for _, a := range slices.Backward(r.Lineage) {
		if a.Applied != "" {
			return a.Applied, nil
		}
		ancestor, err := open(a.ID)
		if _, unreadable := errors.AsType[*Unreadable](err); unreadable {
			return "", fmt.Errorf("cannot tell whether run %s, which run %s continues, is applied: %w", a.ID, r.ID, err)
		}
		if err == nil && ancestor.appliedOn(r.Origin) {
			return ancestor.Applied.Tree, r.copyTree(ctx, ancestor, ancestor.Applied.Tree, r.Origin)
		}
	}
	return r.FirstSent(), nil
}

func (r *Record) isSynced() bool { return r.Result != nil && r.Result.Base != "" }

// appliedOn reports whether the project has work of this run that was based on the tree sent.
func (r *Record) appliedOn(sent string) bool {
	return r.InWorkingTree() && r.Applied.Sent == sent
}

// FirstSent returns the user's files that Result is based on: those of its last sync,
// or those that the first run of the lineage got.
func (r *Record) FirstSent() string {
	if r.isSynced() {
		return r.Result.Base
	}
	return cmp.Or(r.Origin, r.Sent.Tree)
}

// copyTree brings a tree from a run's result into r's sent store, which has the tree known.
func (r *Run) copyTree(ctx context.Context, from *Run, tree, known string) error {
	sent := r.SentStore(ctx)
	if _, err := sent.Output("cat-file", "-e", tree); !git.No(err) {
		return err
	}
	return from.Store(ctx).Durable().Run(git.Terminated([]string{tree, "^" + known}, '\n'), nil,
		"pack-objects", "--quiet", "--revs", "--window=0", filepath.Join(sent.PackDir(), "pack"))
}

// Continue makes the bundle for a run that starts where from stopped. With resume, that
// run's kept state becomes InitialKept.
func (r *Live) Continue(ctx context.Context, from *Run, resume bool) (*project.Bundle, error) {
	release, err := from.hold()
	if err != nil {
		return nil, err
	}
	defer release()
	if from.Selected == 0 {
		err = from.CheckEnded()
	}
	if err := errors.Join(err, from.CheckResult()); err != nil {
		return nil, err
	}
	r.Continues, r.Sent, r.Origin = from.ID, from.Sent, from.FirstSent()
	r.Lineage = append(slices.Clip(from.Lineage), Ancestor{ID: from.ID})
	if from.isSynced() {
		r.Lineage = []Ancestor{{ID: from.ID}}
	}
	if from.appliedOn(r.Origin) {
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
	bundle, err := project.Repack(ctx, r.Scratch(), from.Store(ctx), from.asLeft(), kept...)
	if err != nil || !resume || from.KeptFile() == "" {
		return bundle, err
	}
	r.InitialKept = filepath.Join(r.Scratch(), keptName)
	return bundle, os.Link(from.KeptFile(), r.InitialKept)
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

// updateSuccessors records in r's successors what the project has of r, before r is dropped.
func (r *Run) updateSuccessors() error {
	if !r.InWorkingTree() {
		return nil
	}
	for _, successor := range r.Successors() {
		if successor.State == Running {
			return failure.Hint(fmt.Errorf("run %s continues run %s, and is still running", successor.ID, r.ID), "drop it afterwards")
		}
		if successor.Result == nil || !r.appliedOn(successor.Origin) {
			continue
		}
		if err := successor.copyTree(context.Background(), r, r.Applied.Tree, successor.Origin); err != nil {
			return err
		}
		successor.Lineage[successor.indexOfAncestor(r)].Applied = r.Applied.Tree
		successor.Ancestors = successor.Lineage
		if err := successor.SaveLedger(); err != nil {
			return err
		}
	}
	return nil
}
