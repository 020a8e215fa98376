package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/notes"
	"qubicle/vm-side/host/project"
)

// notesName is the file, in the folder of a result's store, that describes a stopped merge or rebase.
const notesName = "stopped.json"

// Workspace is a state of the agent's files and repository, from which a guest can start.
type Workspace struct {
	Snapshot Snapshot
	// Base is what the run's totals are counted from.
	Base string
	// Tree, Head and Stopped are as in a runproto.Manifest.
	Tree, Head string
	Stopped    *runproto.Stopped
	// Objects has all of it.
	Objects git.Store
}

// AsLeft returns the workspace of Result.
func (r *Run) AsLeft(ctx context.Context) (Workspace, error) {
	if err := r.CheckResult(); err != nil {
		return Workspace{}, err
	}
	base, err := r.Base(ctx)
	if err != nil {
		return Workspace{}, err
	}
	return r.AsLeftOn(ctx, base)
}

// AsLeftOn is AsLeft for a caller that has the base.
func (r *Run) AsLeftOn(ctx context.Context, base string) (w Workspace, err error) {
	w = Workspace{Snapshot: r.Snapshot(), Base: base, Tree: r.Result.Tree, Head: r.AgentsHead(), Objects: r.Store(ctx)}
	if data, readErr := os.ReadFile(filepath.Join(r.dir, r.Result.Store, notesName)); !errors.Is(readErr, fs.ErrNotExist) {
		err = errors.Join(readErr, json.Unmarshal(data, &w.Stopped))
	}
	return w, err
}

// AgentsHead returns the commit that the agent was on in Result.
func (r *Record) AgentsHead() string { return cmp.Or(r.Result.Head, r.Snapshot().Head) }

// Continue makes the bundle for a run that starts where from stopped, or from what prepare makes of
// that. With resume, that run's kept state becomes InitialKept.
func (r *Live) Continue(ctx context.Context, from *Run, resume bool, prepare func() (Workspace, error)) (*project.Bundle, error) {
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
	if !r.Transient {
		if err := from.Continued(); err != nil {
			return nil, err
		}
	}
	if comments := from.Comments(); resume && len(comments) > 0 {
		if err := r.SetComments(comments); err != nil {
			return nil, err
		}
	}
	from.Folder = r.Folder
	w, err := prepare()
	if err != nil {
		return nil, err
	}
	r.Continues, r.Lineage, r.Follows = from.ID, from.line(), from.Follows
	r.Sent, r.Origin, r.Joined = w.Snapshot.Describe(from.Sent), w.Snapshot.Tree, w.Snapshot.Joined
	r.Sent.Tree, r.Unmerged = w.Base, w.Snapshot.Unmerged
	kept := slices.Concat([]string{w.Base, r.Origin}, r.Sent.Objects(), treesOf(r.Lineage))
	if r.Unmerged != nil {
		kept = append(kept, r.Unmerged.Tree, r.Unmerged.Head)
	}
	bundle, err := project.Repack(ctx, r.Scratch(), w.Objects, w.manifest(r.Sent, from.Result), kept...)
	if err == nil && !from.Clean {
		err = bundle.AddTimes(r.Folder, r.Origin)
	}
	if err != nil || !resume || from.KeptFile() == "" {
		return bundle, err
	}
	r.InitialKept = filepath.Join(r.Scratch(), keptName)
	return bundle, os.Link(from.KeptFile(), r.InitialKept)
}

// manifest describes the workspace, with the branches that the agent has left in result.
func (w Workspace) manifest(users runproto.Manifest, result *Result) runproto.Manifest {
	m := users
	m.Tree, m.Head, m.Stopped, m.Refs = w.Tree, w.Head, w.Stopped, slices.Clip(result.Refs)
	if m.Head == "" {
		return m
	}
	taken := func(name string) bool {
		return slices.ContainsFunc(m.Refs, func(ref runproto.Ref) bool { return runproto.RefsClash(ref.Name, name) })
	}
	first, agents := string(users.Branch), cmp.Or(result.Branch, string(users.Branch))
	m.Branch = exact.String(agents)
	if notes.IsRebase(w.Stopped) {
		m.Branch, agents = "", "HEAD"
	} else if taken(agents) {
		m.Branch = ""
	}
	// A branch whose commits HEAD holds does not come back, so the user's is made anew.
	if first != "" && users.Head != "" && !runproto.RefsClash(first, agents) && !taken(first) && runproto.PlainRef(first) {
		m.Refs = append(m.Refs, runproto.Ref{Name: first, ID: users.Head})
	}
	return m
}

// IsIncomplete reports whether the run has a result that lacks some of the agent's files.
func (r *Record) IsIncomplete() bool { return r.Result != nil && r.Result.Problem != "" }

// IsHalfDone reports whether the agent is in the middle of a merge, a rebase or the like, other than
// the one that had stopped in the user's own repository.
func (r *Record) IsHalfDone() bool {
	return r.Result.Stopped && (r.Users().Stopped == nil || r.Result.Head != "")
}
