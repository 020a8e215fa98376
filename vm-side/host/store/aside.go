package store

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
)

// To git in the guest, the user's uncommitted edits look like the agent's own. So git stash takes them
// along, and the result then lacks them although nobody has meant to delete them.

const putAside = "it may take out edits of yours that the agent has put into a stash or another branch; have it bring them back, or choose with apply -p"

// Review is review.Files for changes of Result. It also holds those that take out such edits.
func (r *Run) Review(ctx context.Context, proj project.Project, objects git.Store, changes []git.Change) ([]review.Finding, error) {
	isAside, fork, err := r.changedAside(objects)
	if err != nil {
		return nil, err
	}
	unreturned := r.unreturned()
	doubtful := slices.DeleteFunc(slices.Clone(changes), func(c git.Change) bool {
		mayBeRenamed := c.NewMode == git.Absent && len(isAside) > 0 // and put aside under its new name
		return !isAside[c.Path] && !mayBeRenamed && !slices.ContainsFunc(unreturned, func(dir string) bool { return dir == "" || fsutil.Within(c.Path, dir) })
	})
	if len(doubtful) == 0 {
		return review.Files(ctx, proj, objects, changes)
	}
	edits, err := r.usersEdits(objects, cmp.Or(fork, r.Users().Head, objects.Format.EmptyTree()))
	if err != nil {
		return nil, err
	}
	paths, err := review.Reverted(objects, edits, doubtful)
	if err != nil {
		return nil, err
	}
	held := make([]review.Finding, len(paths))
	for i, path := range paths {
		held[i] = review.Finding{Path: exact.String(path), Level: review.Held, Reason: putAside}
	}
	return review.Files(ctx, proj, objects, changes, held...)
}

// changedAside returns the paths that the agent's commits outside its HEAD change, and a commit of the user's from which all those come.
func (r *Run) changedAside(objects git.Store) (changed map[string]bool, fork string, _ error) {
	if len(r.Result.Refs) == 0 {
		return nil, "", nil
	}
	var commits, withFirstParent []string // a stash is a merge, and its other parents are compared by themselves
	err := objects.Records(nil, '\n', func(line string) error {
		ids := strings.Fields(line)
		if len(ids) > 1 && slices.ContainsFunc(r.Result.Refs, func(ref runproto.Ref) bool { return ref.ID == ids[0] }) {
			commits = append(commits, ids[0])
		}
		withFirstParent = append(withFirstParent, strings.Join(ids[:min(len(ids), 2)], " "))
		return nil
	}, slices.Concat([]string{"rev-list", "--parents"}, r.Result.Tips(), git.Excluding(append(r.Users().Commits(), r.AgentsHead())...), []string{"--"})...)
	if err != nil {
		return nil, "", err
	}
	fork, _ = objects.Output(append([]string{"merge-base", "--octopus", r.Users().Head}, commits...)...) // they may have nothing in common
	changed = map[string]bool{}
	return changed, fork, objects.EachChange(git.Terminated(withFirstParent, '\n'), func(c git.Change) error {
		changed[c.Path] = true
		return nil
	}, "--stdin", "--root")
}

// usersEdits returns the changes that lead from a commit to the user's snapshot. In a submodule, they lead from its own commit.
func (r *Run) usersEdits(objects git.Store, commit string) ([]git.Change, error) {
	tree := r.Snapshot().Tree
	edits, err := objects.Changes(commit, tree)
	if err != nil {
		return nil, err
	}
	for _, submodule := range r.Users().Submodules { // each before those that it holds
		dir := string(submodule.Path)
		files, _ := objects.Output("rev-parse", "--quiet", "--verify", tree+":"+dir) // it may have none
		inner, err := objects.Changes(submodule.Commits[0], cmp.Or(files, objects.Format.EmptyTree()))
		if err != nil {
			continue // all of its files then count as edits
		}
		edits = slices.DeleteFunc(edits, func(c git.Change) bool { return fsutil.Within(c.Path, dir) })
		for _, c := range inner {
			c.Path = dir + "/" + c.Path
			edits = append(edits, c)
		}
	}
	return edits, nil
}

// HasWorkAside reports whether the agent has a stash or another branch, in the project or in a submodule. Those of a
// submodule do not outlast their run, so they count until the user has applied that run or a later one.
func (r *Run) HasWorkAside() bool {
	joins := r.joins()
	unseen := slices.DeleteFunc(r.origins(), func(run *Run) bool {
		return slices.ContainsFunc(joins, func(j Join) bool {
			return !j.Undone && slices.ContainsFunc(j.Of, func(p Point) bool { return run != r && p.Run == run.ID && p.Number >= run.Result.Number })
		})
	})
	return slices.ContainsFunc(r.Result.Refs, func(ref runproto.Ref) bool { return !strings.HasPrefix(ref.Name, "refs/tags/") }) ||
		len(submodulesLacking(unseen, ".git/refs/")) > 0
}

// unreturned returns the repositories of which Result, or a run that it continues, lacks commits. The project's own is "".
func (r *Run) unreturned() []string {
	origins := r.origins()
	dirs := submodulesLacking(origins, ".git/")
	if slices.ContainsFunc(origins, func(run *Run) bool { return run.Result.NoBranch != "" || run.hasLeftOut(".git/refs/") }) {
		dirs = append(dirs, "")
	}
	return dirs
}

// submodulesLacking returns the submodules from whose folder one of the runs has left something out.
func submodulesLacking(runs []*Run, folder string) (dirs []string) {
	for _, run := range runs {
		for _, submodule := range run.Users().Submodules {
			if run.hasLeftOut(string(submodule.Path) + "/" + folder) {
				dirs = append(dirs, string(submodule.Path))
			}
		}
	}
	return dirs
}

// origins returns the run and those whose results it continues.
func (r *Run) origins() []*Run {
	return slices.DeleteFunc(append([]*Run{r}, r.family()...), func(run *Run) bool { return run.Result == nil || !r.ComesFrom(run.ID, run.Result.Number) })
}

// hasLeftOut reports whether Result names a path in the folder as left out. Those names are escaped.
func (r *Run) hasLeftOut(folder string) bool {
	start := strings.Trim(untrusted.Name(folder), `"`)
	return slices.ContainsFunc(r.Result.LeftOut, func(name string) bool { return strings.HasPrefix(strings.TrimPrefix(name, `"`), start) })
}
