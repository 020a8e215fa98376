package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
)

// A run and those that continue it share one history, with two lines of work. The agent's line is a
// tree of Points. The user's line is known by its Snapshots. A sync joins the user's line into the
// agent's, and an apply joins the agent's into the user's. Both are recorded, with what they had seen
// of the other, and the base of the next diff, apply or sync follows from that alone.

// Point is one state of the agent's line: a result or a checkpoint.
type Point struct {
	Run    string `json:"id"`
	Number int    `json:"number"`
	Tree   string `json:"tree,omitempty"`
	// Snapshot is the tree of the last Snapshot that had been joined into it.
	Snapshot string `json:"snapshot,omitempty"`
}

// Snapshot is one state of the user's line.
type Snapshot struct {
	Tree string `json:"tree"`
	// These are as in a runproto.Manifest.
	Head       string               `json:"head,omitempty"`
	Shared     []runproto.Ref       `json:"shared_refs,omitempty"`
	Shallow    []string             `json:"shallow,omitempty"`
	Submodules []runproto.Submodule `json:"submodules,omitempty"`
	// Joined has the IDs of the Joins that the user's files had then.
	Joined []string `json:"joined,omitempty"`
	// Unmerged is set if the agent was left to finish the merge of Head.
	Unmerged *Unmerged `json:"unmerged,omitempty"`
}

// Unmerged is a snapshot without its new commits. It takes that snapshot's place if the agent gives their merge up.
type Unmerged struct {
	Tree string `json:"tree"`
	Head string `json:"head"`
}

// Join is one apply of files.
type Join struct {
	ID string `json:"id"`
	// Order counts the joins of one history.
	Order int       `json:"order"`
	At    time.Time `json:"at"`
	// Folder is the checkout that got the files, and Branch the one that it was on.
	Folder exact.String `json:"folder"`
	Branch exact.String `json:"branch,omitempty"`
	// Of is the point that was applied, after those that lead to it.
	Of []Point `json:"of"`
	// From was the base, and To is From with the changes that were taken.
	From string `json:"from"`
	To   string `json:"to"`
	// Files is what that did to the checkout.
	Files change.Transition `json:"files"`
	// Advance is what a command did to the repository in the same step.
	Advance *Advance `json:"advance,omitempty"`
	// Partial is set if a checkpoint or some of the changes were applied, so that more can be applied on top.
	Partial bool `json:"partial,omitempty"`
	Undone  bool `json:"undone,omitempty"`
}

func (j Join) run() string { return j.Of[len(j.Of)-1].Run }

// snapshot returns that of a sync, or for 0 the one with which the run began.
func (r *Record) snapshot(sync int) Snapshot {
	if sync > 0 {
		return r.Syncs[sync-1]
	}
	return Snapshot{cmp.Or(r.Origin, r.Sent.Tree), r.Sent.Head, r.Sent.Shared, r.Sent.Shallow, r.Sent.Submodules, r.Joined, r.Unmerged}
}

// Snapshot returns the last state of the user's line that Result has.
func (r *Record) Snapshot() Snapshot { return r.snapshotOf(r.Result) }

func (r *Record) snapshotOf(result *Result) Snapshot {
	if result == nil {
		return r.snapshot(0)
	}
	s := r.snapshot(result.Sync)
	if result.Aborted && s.Unmerged != nil {
		s.Tree, s.Head, s.Unmerged = s.Unmerged.Tree, s.Unmerged.Head, nil
	}
	return s
}

// EarlierSnapshots returns those of the run that came before Snapshot.
func (r *Record) EarlierSnapshots() (earlier []Snapshot) {
	for sync := range r.Result.Sync {
		earlier = append(earlier, r.snapshot(sync))
	}
	return earlier
}

// LastSent describes the user's side as the guest of Result was last sent it.
func (r *Record) LastSent() runproto.Manifest { return r.snapshot(r.Result.Sync).Describe(r.Sent) }

// Users describes the user's side as of Snapshot.
func (r *Record) Users() runproto.Manifest { return r.Snapshot().Describe(r.Sent) }

// Describe returns m, brought up to the snapshot.
func (s Snapshot) Describe(m runproto.Manifest) runproto.Manifest {
	if m.Head != s.Head {
		m.Stopped = nil
	}
	m.Tree, m.Head, m.Shared, m.Shallow, m.Submodules = s.Tree, s.Head, s.Shared, s.Shallow, s.Submodules
	m.Filters.Stored, m.Filters.Working = cmp.Or(s.Head, s.Tree), s.Tree
	return m
}

// line returns the point of Result, after those that lead to it.
func (r *Record) line() []Point {
	return append(slices.Clip(r.Lineage), Point{r.ID, r.Result.Number, r.Result.Tree, r.Snapshot().Tree})
}

// ComesFrom reports whether Result is a point of run with at least this number, or has come from one.
func (r *Record) ComesFrom(run string, number int) bool {
	return slices.ContainsFunc(r.line(), func(p Point) bool { return p.Run == run && p.Number >= number })
}

// NewJoin returns the record of an apply of Result to Folder, less what it did there.
func (r *Run) NewJoin(from, to string) Join {
	order := 1
	for _, j := range r.joins() {
		order = max(order, j.Order+1)
	}
	return Join{ID: fmt.Sprintf("%s-%d", r.ID, order), Order: order, At: time.Now(), Folder: exact.String(r.Folder), Of: r.line(), From: from, To: to}
}

// Base returns the tree from which Result's changes lead to what Folder still lacks of it.
func (r *Run) Base(ctx context.Context) (string, error) {
	base, _, err := r.base(ctx, func(Join) bool { return true })
	return base, err
}

// ShownBase is Base, except that a run with nothing left to apply shows all that it has done.
func (r *Run) ShownBase(ctx context.Context) (string, error) {
	if !r.IsWhollyApplied() {
		if base, err := r.Base(ctx); err != nil || base != r.Result.Tree || r.State == Running || r.InWorkingTree() {
			return base, err
		}
	}
	base, _, err := r.base(ctx, func(j Join) bool { return !slices.ContainsFunc(j.Of, func(p Point) bool { return p.Run == r.ID }) })
	return base, err
}

// SyncBase is Base for the branch that the run follows, which lacks what was applied on others. It
// also returns the Joined of a snapshot of that branch.
func (r *Run) SyncBase(ctx context.Context) (base string, joined []string, err error) {
	return r.base(ctx, func(j Join) bool { return j.Branch == "" || r.Follows == "" || j.Branch == r.Follows })
}

// UnappliedBase is Base as it would be if nothing had been applied. It also returns when the first apply was.
func (r *Run) UnappliedBase(ctx context.Context) (base string, since time.Time, err error) {
	if joins := r.joins(); len(joins) > 0 {
		since = joins[0].At
	}
	base, _, err = r.base(ctx, func(Join) bool { return false })
	return base, since, err
}

// base starts from Result's snapshot. It takes out the joins that the snapshot had and that no
// longer count, and adds those that have come since, in the order of the agent's work.
func (r *Run) base(ctx context.Context, counts func(Join) bool) (base string, joined []string, err error) {
	if err := r.checkAncestors(); err != nil {
		return "", nil, err
	}
	snapshot, line := r.Snapshot(), r.line()
	var present, removed, added []share
	for _, j := range r.joins() {
		s := share{j, lastShared(j.Of, line)}
		has, had := !j.Undone && string(j.Folder) == r.Folder && counts(j), slices.Contains(snapshot.Joined, j.ID)
		if has {
			present, joined = append(present, s), append(joined, j.ID)
		}
		if has && !had {
			added = append(added, s)
		} else if had && !has {
			removed = slices.Insert(removed, 0, s)
		}
	}
	compare := func(a, b share) int {
		index := func(s share) int { return slices.IndexFunc(line, func(p Point) bool { return p.Run == s.point.Run }) }
		return cmp.Or(index(a)-index(b), cmp.Compare(a.point.Number, b.point.Number))
	}
	// What a fork has in common with this line is in the project once, however many joins bring it.
	isCovered := func(s share) bool {
		return !s.isOwn() && slices.ContainsFunc(present, func(other share) bool {
			return other.isWhole() && other.ID != s.ID && cmp.Or(compare(other, s), s.Order-other.Order) > 0
		})
	}
	removed, added = slices.DeleteFunc(removed, isCovered), slices.DeleteFunc(added, isCovered)
	slices.SortStableFunc(added, compare)
	if len(removed)+len(added) == 0 {
		return snapshot.Tree, joined, nil
	}
	objects, err := r.AppliedStore(ctx)
	base = snapshot.Tree
	for i, s := range slices.Concat(removed, added) {
		if err == nil {
			base, err = s.shift(objects, base, i >= len(removed))
		}
	}
	return base, joined, err
}

// share is a join as one line sees it, with the last point that the two have in common.
type share struct {
	Join
	point Point
}

func (s share) applied() Point { return s.Of[len(s.Of)-1] }

// isOwn reports whether all that was applied is work of the line, and not of a later point or of another fork.
func (s share) isOwn() bool { return s.point == s.applied() }

func (s share) isWhole() bool { return s.To == s.applied().Tree }

// shift adds the line's part of the join to base, or takes it out. Of another fork's join that is the
// work up to the shared point, in the paths that were taken whole.
func (s share) shift(objects git.Store, base string, add bool) (_ string, err error) {
	from, to, winner := s.From, s.To, base // after a conflict the work stays in the diff
	if !s.isOwn() {
		from, to, winner = s.point.Snapshot, s.point.Tree, s.point.Tree // which replaces what was applied of earlier points
		if to == "" {
			return base, nil
		}
	}
	if !s.isOwn() && !s.isWhole() {
		to, err = takeChanged(objects, from, to, s.From, s.To)
		if err == nil {
			to, err = takeChanged(objects, to, from, s.To, s.applied().Tree)
		}
	}
	if err != nil {
		return "", err
	} else if !add {
		return objects.Shift(base, to, from, from)
	}
	return objects.Shift(base, from, to, winner)
}

// takeChanged returns tree with source's versions of the paths in which a and b differ.
func takeChanged(objects git.Store, tree, source, a, b string) (string, error) {
	changes, err := objects.Changes(a, b)
	if err != nil || len(changes) == 0 {
		return tree, err
	}
	return objects.Take(tree, source, git.Paths(changes))
}

// lastShared returns the last point that two lines have in common, or the zero Point.
func lastShared(a, b []Point) Point {
	for _, p := range slices.Backward(a) {
		if i := slices.IndexFunc(b, func(other Point) bool { return other.Run == p.Run }); i >= 0 && b[i].Number < p.Number {
			return b[i]
		} else if i >= 0 {
			return p
		}
	}
	return Point{}
}
