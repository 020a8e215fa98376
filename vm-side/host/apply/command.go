package apply

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/pathlist"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// Objects returns the store for the content of a command's changes.
func (t *Target) Objects() (_ git.Store, err error) {
	t.store, err = t.run.AppliedStore(t.ctx)
	return t.store, err
}

// Conflict is the error for paths at which the user's files are in the way.
type Conflict struct{ Paths []string }

func (c Conflict) Error() string { return "your own files are in the way:" + pathlist.Of(c.Paths) }

// Take makes one step of a command in the project, for undo to take back: the changes to files, whose
// content Objects has, and the advance unless that is nil. It makes all of it or none.
func (t *Target) Take(changes []git.Change, modes []change.Permission, advance *store.Advance) error {
	m, err := change.Editor{Folder: t.folder, Store: t.store}.Merge(changes, nil)
	if err != nil {
		return err
	} else if len(m.Conflicts) > 0 {
		return Conflict{m.Conflicts}
	}
	join := store.Join{ID: fmt.Sprint(t.run.ID, "-", len(t.run.Joins)+1), At: time.Now(), Folder: exact.String(t.run.Folder), Of: []store.Point{{Run: t.run.ID}}, Advance: advance}
	return t.commit(m, modes, advance, func(joins []store.Join) []store.Join {
		join.Files = m.Transition
		return append(joins, join)
	})
}

// Proposal is an advance that has passed the quarantine, and has not been reviewed.
type Proposal struct {
	*store.Advance
	// Objects has its objects, and borrows the user's. Users describes the repository on which it is based,
	// with the index as its Tree. Tree is the new index.
	Objects git.Store
	Users   runproto.Manifest
	Tree    string
	// Own has the commits that commands have made, which alone a branch may lose.
	Own []string
	// IsUsers reports whether a version of a file is the one in the user's own working tree.
	IsUsers func(git.Entry) bool
}

// Accepted describes a Proposal that may be taken.
type Accepted struct {
	Commits []string
	Noted   []review.Finding
}

// Accept returns the reason why a proposal is refused, or else gives the user's repository its objects.
func (t *Target) Accept(p Proposal) (a Accepted, err error) {
	if err := t.checkAdvance(p.Advance); err != nil {
		return a, err
	}
	var tips []string
	for _, move := range p.Moves {
		tips, err = append(tips, move.New), cmp.Or(err, t.checkProposed(p, move))
	}
	if err == nil {
		a.Commits, err = p.Objects.NewCommits(p.Users.Commits(), tips, -1)
	}
	if err == nil {
		a.Noted, err = t.reviewProposed(p, a.Commits)
	}
	if err != nil {
		return a, err
	}
	var committed []string
	if p.Users.Head != "" { // the user's repository has no tree for its index
		committed = []string{"^" + p.Users.Head + "^{tree}"}
	}
	if len(p.Index) > 0 { // what the user has only staged may be collected before an undo
		err = pipeObjects(p.Objects, append([]string{p.Users.Tree}, committed...), t.store.Repo, "unpack-objects", "-q")
	}
	if err != nil {
		return a, err
	}
	return a, t.copyObjects(p.Objects, p.Users.Commits(), p.Moves, append(committed, p.Tree), "unpack-objects", "-q")
}

// restoreStaged gives the user's repository the staged files from before an advance, if it has lost any. It takes nil.
func (t *Target) restoreStaged(a *store.Advance) error {
	var ids []string
	for _, c := range cmp.Or(a, &store.Advance{}).Index {
		if c.OldMode != string(git.Absent) {
			ids = append(ids, c.OldID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	gone, err := t.project.Repo(t.ctx).Missing(git.Terminated(ids, '\n'))
	if err != nil || len(gone) == 0 {
		return err
	}
	return pipeObjects(t.store, gone, t.project.Repo(t.ctx), "unpack-objects", "-q")
}

func (t *Target) checkProposed(p Proposal, move store.Move) error {
	name := project.ShortName(move.Name)
	if move.Old == "" {
		return t.checkUnambiguous(strings.TrimPrefix(string(move.Name), "refs/heads/"))
	} else if !slices.Contains(p.Head[:], move.Name) && !slices.Contains(p.Own, move.Old) {
		return fmt.Errorf("%s has moved, and is not the branch that is checked out", name)
	}
	lost, err := p.Objects.NewCommits([]string{move.New}, []string{move.Old}, len(p.Own)+1)
	if slices.ContainsFunc(lost, func(id string) bool { return !slices.Contains(p.Own, id) }) {
		return fmt.Errorf("%s would lose commits of yours", name)
	}
	return err
}

// checkUnambiguous refuses a new branch that git could take for something else that the user means by its name.
func (t *Target) checkUnambiguous(name string) error {
	first, _, _ := strings.Cut(name, "/")
	others, err := t.project.Repo(t.ctx).Output("for-each-ref", "--count=1", "refs/remotes/"+first+"/", "refs/tags/"+name)
	if others != "" || slices.Contains([]string{"refs", "heads", "tags", "remotes", "stash"}, first) || strings.HasSuffix(name, "HEAD") || len(name) >= 7 && syntax.Hex.Matches(name) {
		return fmt.Errorf("a branch named %s could be mistaken for a remote branch, a tag or a commit", untrusted.Name(name))
	}
	return err
}

// reviewProposed looks at every version of a file that the user could check out because of the proposal.
func (t *Target) reviewProposed(p Proposal, commits []string) (noted []review.Finding, err error) {
	var all []git.Change
	add := func(c git.Change) error {
		switch {
		case c.OldMode == git.Submodule || c.NewMode == git.Submodule:
			return fmt.Errorf("it changes the submodule or inner repository %s", untrusted.Name(c.Path))
		case c.OldMode != git.Folder && c.NewMode != git.Folder:
			all = append(all, c)
		}
		return nil
	}
	err = p.Objects.EachChange(nil, add, p.Users.Tree, p.Tree)
	if err == nil && len(commits) > 0 {
		err = p.Objects.EachCommitChange(commits, add)
	}
	for _, move := range p.Moves { // a branch can also be moved to a commit that the user has only fetched
		if from := cmp.Or(move.Old, p.Users.Head); err == nil && from != "" {
			err = p.Objects.EachChange(nil, add, from, move.New)
		}
	}
	if err != nil {
		return nil, err
	}
	written := slices.DeleteFunc(slices.Clone(all), func(c git.Change) bool { return c.NewMode == git.Absent })
	if filtered, err := t.project.Repo(t.ctx).Filtered(git.Paths(written)); err != nil {
		return nil, err
	} else if len(filtered) > 0 { // the sandbox has none of the user's filters, so it would store such a file as it is
		return nil, fmt.Errorf("%s is managed by LFS or another filter", untrusted.Name(filtered[0]))
	}
	findings, err := review.Commits(t.ctx, t.project, p.Objects, all)
	for _, f := range findings {
		isAgents := func(c git.Change) bool { return c.Path == string(f.Path) && !p.IsUsers(c.New()) }
		if f.Level == review.Noted {
			noted = append(noted, f)
		} else if slices.ContainsFunc(all, isAgents) {
			return nil, fmt.Errorf("%s is held: %s", untrusted.Name(string(f.Path)), f.Reason)
		}
	}
	return noted, err
}
