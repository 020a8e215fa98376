package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"qubicle/internal/fsutil"
)

// family returns the other runs that share r's history.
func (r *Run) family() []*Run {
	if r.relatives != nil || len(r.Lineage) == 0 && r.Format == Format && !fsutil.Exists(filepath.Join(r.dir, continuedName)) {
		return r.relatives
	}
	all, _, _ := List("") // checkAncestors reports one that matters and cannot be read
	own := append(slices.Clip(r.Lineage), Point{Run: r.ID})
	r.relatives = slices.DeleteFunc(append([]*Run{}, all...), func(other *Run) bool {
		return other.ID == r.ID || lastShared(own, append(slices.Clip(other.Lineage), Point{Run: other.ID})).Run == ""
	})
	return r.relatives
}

func (r *Run) checkAncestors() error {
	for _, p := range r.Lineage {
		if slices.ContainsFunc(r.family(), func(other *Run) bool { return other.ID == p.Run }) {
			continue
		}
		if _, err := open(p.Run); errors.As(err, new(*Unreadable)) {
			return fmt.Errorf("cannot tell whether run %s, which run %s continues, is applied: %w", p.Run, r.ID, err)
		}
	}
	return nil
}

// joins returns those of the whole family, oldest first.
func (r *Run) joins() []Join {
	all := slices.Clone(r.Joins)
	for _, other := range r.family() {
		all = append(all, other.Joins...)
	}
	slices.SortStableFunc(all, func(a, b Join) int { return cmp.Or(a.Order-b.Order, a.At.Compare(b.At), cmp.Compare(a.ID, b.ID)) })
	return slices.CompactFunc(all, func(a, b Join) bool { return a.ID == b.ID && a.At.Equal(b.At) }) // a drop may have been killed
}

// FamilyRounds returns the Rounds of the run and its relatives, newest first.
func (r *Run) FamilyRounds() []Round {
	all := slices.Clone(r.Rounds)
	for _, other := range r.family() {
		all = append(all, other.Rounds...)
	}
	slices.SortFunc(all, func(a, b Round) int { return b.At.Compare(a.At) })
	return all
}

// Successors returns the runs that continue r, directly or not.
func (r *Run) Successors() []*Run {
	return slices.DeleteFunc(slices.Clone(r.family()), func(other *Run) bool {
		return !slices.ContainsFunc(other.Lineage, func(p Point) bool { return p.Run == r.ID })
	})
}

// Continued records that another run continues this one.
func (r *Run) Continued() error { return fsutil.Touch(filepath.Join(r.dir, continuedName)) }

// handOver gives the ledger of a run that is about to be dropped to its newest relative.
func (r *Run) handOver() error {
	if r.ID == "" || r.readLedger() != nil || len(r.Joins)+len(r.Rounds) == 0 || r.Reload() != nil {
		return nil // a run that cannot be read has nothing to hand over
	}
	i := slices.IndexFunc(r.family(), func(other *Run) bool { return other.Result != nil || other.State == Running })
	if i < 0 {
		return nil
	}
	ctx, heir := context.Background(), r.family()[i]
	held, err := heir.LockLedger()
	if err != nil {
		return err
	}
	defer held.Close()
	for _, j := range r.Joins {
		if err := heir.copyFromRelatives(ctx, j.trees()); err != nil && !errors.Is(r.Explain(ctx, err), ErrDamaged) {
			return err
		} else if err == nil {
			heir.Joins = append(heir.Joins, j)
		}
	}
	heir.Rounds = append(heir.Rounds, r.Rounds...)
	return heir.SaveLedger()
}

// trees returns those that a base may need of the join.
func (j Join) trees() []string {
	return append(treesOf(j.Of), j.From, j.To)
}

func treesOf(line []Point) (trees []string) {
	for _, p := range line {
		if p.Tree != "" {
			trees = append(trees, p.Tree, p.Snapshot)
		}
	}
	return trees
}
