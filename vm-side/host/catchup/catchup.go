// Package catchup joins the user's newer commits and edits into a run's work, for sync and for
// resume --sync. It only computes the outcome, and changes neither the project nor a guest.
package catchup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/pathlist"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// Request says what to catch up with.
type Request struct {
	Run   *store.Run
	Files project.Selection
	// Markers leaves conflicts to the agent.
	Markers bool
	// Dir is a new folder for the outcome. Lasting, if set, is the store that gets the user's new snapshot.
	Dir     string
	Lasting *git.Store
}

// Update is the agent's workspace with the user's newer state in it.
type Update struct {
	store.Workspace
	// Index has the entries that go with a new Head.
	Index []string
	// Merges is set if the agent is to finish the merge in Stopped.
	Merges bool
	// Conflicts has the paths that the agent is to resolve.
	Conflicts, Notices []string
}

// Synced says what a sync did.
type Synced struct {
	// Files counts those that changed in the guest, and Conflicts has those that the agent is to resolve.
	Files              int
	Conflicts, Notices exact.List
	// NewHead is set if the agent's HEAD has got the user's commits.
	NewHead bool
}

var errHalfDone = failure.Hint(errors.New("the agent is in the middle of a merge or a rebase, and would lose your changes if it gave that up"),
	"let it finish that first; if its run has ended, resume it without --sync")

// Prepare merges a new snapshot of the user's side with the run's Result.
func (r Request) Prepare(ctx context.Context) (u Update, err error) {
	if err := r.Run.CheckResult(); err != nil {
		return u, err
	}
	base, err := r.takeSnapshot(ctx, &u)
	if err != nil {
		return u, err
	}
	commits := commits{u.Objects, r.Run.Snapshot().Head, u.Snapshot.Head, r.Run.AgentsHead()}
	if r.Run.Result.Stopped && commits.users != commits.old {
		return u, errHalfDone
	}
	shared := commits.shared()
	if shared != commits.old && commits.old != "" { // both sides have had these since
		base, err = commits.shift(base, commits.old, shared)
	}
	if err == nil {
		err = r.mergeFiles(&u, base)
	}
	if err == nil && r.Run.IsHalfDone() && u.Tree != r.Run.Result.Tree {
		return u, errHalfDone
	}
	if err == nil && r.Run.Result.NoBranch == "" { // otherwise the agent's commits are not known
		err = commits.join(&u, shared, project.ShortName(cmp.Or(r.Run.Follows, "commits")))
	}
	if err == nil && u.Merges {
		err = r.checkCommitted(u, commits)
	}
	if err == nil {
		err = r.noteUnmerged(&u, commits)
	}
	return u, err
}

func (r Request) mergeFiles(u *Update, base string) error {
	files, err := u.Objects.MergeTrees(base, git.Side{Label: "agent", Tree: u.Tree}, git.Side{Label: "user", Tree: u.Snapshot.Tree})
	u.Tree, u.Base, u.Conflicts = files.Tree, u.Snapshot.Tree, files.Conflicts
	if len(u.Conflicts) == 0 || r.Markers {
		return err
	}
	return failure.Hint(fmt.Errorf("your own changes conflict with run %s, so nothing was changed:%s", r.Run.Label(), pathlist.Of(files.Contested)),
		"with --markers the agent gets the conflict to resolve; qubicle apply %s --markers brings it here", r.Run.Label())
}

// checkCommitted refuses, as git does, a merge that conflicts in a file with uncommitted work of the
// agent's, which git merge --abort would destroy.
func (r Request) checkCommitted(u Update, c commits) error {
	dirty, err := c.Changes(c.agents, r.Run.Result.Tree)
	sent, sentErr := c.Changes(cmp.Or(c.old, c.Format.EmptyTree()), r.Run.Snapshot().Tree) // such as a file that git converts
	unmerged, wasDirty := u.unmerged(), git.Paths(sent)
	paths := slices.DeleteFunc(git.Paths(dirty), func(path string) bool { return !slices.Contains(unmerged, path) || slices.Contains(wasDirty, path) })
	if err != nil || sentErr != nil || len(paths) == 0 {
		return errors.Join(err, sentErr)
	}
	return failure.Hint(fmt.Errorf("nothing was changed, because your commits conflict in files whose changes the agent has not committed:%s", pathlist.Of(paths)),
		"have the agent commit them first")
}

// unmerged returns the paths that have a conflict in the index of the stopped merge.
func (u Update) unmerged() (paths []string) {
	for _, entry := range u.Stopped.Index {
		if about, path, _ := strings.Cut(entry, "\t"); !strings.HasSuffix(about, " 0") {
			paths = append(paths, path)
		}
	}
	return slices.Compact(paths)
}

// noteUnmerged records, while the agent has a merge to finish, what is left if it gives that up.
func (r Request) noteUnmerged(u *Update, c commits) error {
	head := c.old
	if earlier := r.Run.Snapshot().Unmerged; earlier != nil && r.Run.Result.Merging == c.users {
		head = earlier.Head
	} else if !u.Merges || head == "" {
		return nil
	}
	tree, err := c.shift(u.Snapshot.Tree, c.users, head)
	if err == nil && u.Stopped != nil { // an abort also takes the user's uncommitted edits out of these
		tree, err = c.Take(tree, head, u.unmerged())
	}
	u.Snapshot.Unmerged = &store.Unmerged{Tree: tree, Head: head}
	if err != nil || r.Lasting == nil {
		return err
	}
	return git.CopyTrees(*r.Lasting, u.Objects, tree)
}

// takeSnapshot fills in the workspace as the agent left it, with the user's new Snapshot, and returns
// the base from which both have come. No apply may happen in between.
func (r Request) takeSnapshot(ctx context.Context, u *Update) (base string, err error) {
	target, err := apply.Open(ctx, r.Run)
	if err != nil {
		return "", err
	}
	defer target.Close()
	base, joined, err := r.Run.SyncBase(ctx)
	if err == nil {
		u.Workspace, err = r.Run.AsLeftOn(ctx, base)
	}
	if err != nil {
		return "", err
	}
	history, earlier := u.Objects, r.Run.Users()
	u.Objects, err = git.CreateStore(ctx, filepath.Join(r.Dir, "objects"), history.Format)
	if err != nil {
		return "", err
	}
	u.Objects.Repo = u.Objects.AlsoBorrowing(history.Repo).Borrowing(history.Objects())
	lasting := u.Objects
	if r.Lasting != nil {
		lasting = r.Lasting.Durable()
	}
	r.Files.From, r.Files.Clean = string(r.Run.Follows), r.Run.Clean
	newer, err := target.Project().PackNewer(ctx, filepath.Join(r.Dir, "project"), lasting, earlier, r.Files)
	if err == nil {
		err = git.WriteShallow(u.Objects.Dir, newer.Shallow)
	}
	if err != nil {
		return "", err
	}
	u.Notices, u.Snapshot = newer.Warnings, store.Snapshot{Head: newer.Head, Shared: newer.Shared, Shallow: newer.Shallow, Submodules: newer.Submodules, Joined: joined}
	if newer.FromCommits {
		u.Snapshot.Tree, err = withCommitted(u.Objects, base, earlier.Head, newer)
	} else {
		u.Snapshot.Tree, err = withUnlisted(u.Objects, base, newer, r.Run.Folder)
	}
	if err == nil && len(joined) > 0 && target.Project().HasStash(ctx) {
		u.Snapshot.Tree, err = r.withStashed(ctx, target.Project(), u.Objects, base, u.Snapshot.Tree)
	}
	if err == nil && r.Lasting != nil && u.Snapshot.Tree != newer.Tree && u.Snapshot.Tree != earlier.Tree {
		err = git.CopyTrees(lasting, u.Objects, u.Snapshot.Tree)
	}
	return base, err
}

// withCommitted returns base with what the user has committed since old, in the form that a checkout has.
func withCommitted(objects git.Store, base, old string, newer project.Newer) (string, error) {
	if newer.Tree == "" {
		return base, nil
	}
	oldTree, err := objects.TreeOfCommit(old)
	if err != nil {
		return "", err
	}
	changes, err := objects.Changes(oldTree, newer.Head)
	if err != nil {
		return "", err
	}
	after, err := objects.Take(base, newer.Tree, git.Paths(changes))
	if err != nil {
		return "", err
	}
	before, err := objects.Take(base, oldTree, git.Paths(slices.DeleteFunc(changes, func(c git.Change) bool { return c.OldMode == git.Submodule })))
	if err != nil {
		return "", err
	}
	return objects.Shift(base, before, after, after)
}

// withUnlisted returns the user's tree with those files of base that it lacks only because git ignores
// them, cannot read them or leaves them out of a sparse checkout. Nobody has deleted them, and their newer content is not to be sent.
func withUnlisted(objects git.Store, base string, newer project.Newer, root string) (string, error) {
	changes, err := objects.Changes(base, newer.Tree)
	if err != nil {
		return "", err
	}
	folder, err := snapshot.OpenFolder(root)
	if err != nil {
		return "", err
	}
	defer folder.Close()
	var unlisted []git.Entry
	for _, c := range changes {
		if c.NewMode != git.Absent {
			continue
		}
		if info, err := folder.Lstat(c.Path); errors.Is(err, fs.ErrPermission) || info.Mode.Regular() || info.Mode == git.Symlink || newer.NotCheckedOut[c.Path] {
			unlisted = append(unlisted, c.Old())
		}
	}
	return objects.EditTree(newer.Tree, unlisted)
}

// withStashed returns the user's tree with the applied work of base that the user has put in a stash.
// Nobody has deleted that, so the agent keeps it.
func (r Request) withStashed(ctx context.Context, p project.Project, objects git.Store, base, users string) (string, error) {
	unapplied, since, err := r.Run.UnappliedBase(ctx)
	if err != nil {
		return "", err
	}
	paths, err := p.StashedSince(ctx, since)
	if err != nil {
		return "", err
	}
	without, err := objects.Take(base, unapplied, paths)
	if err != nil {
		return "", err
	}
	return objects.Shift(users, without, base, users)
}
