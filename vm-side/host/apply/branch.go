package apply

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
)

// branchBuilder builds a branch in the run's store. The user's repository gets
// nothing until all of it has passed review.
type branchBuilder struct {
	*Target
	// repo runs git with the user's line-end conversions and author name. It reads a temporary
	// index and working tree, and writes its objects to the run's store.
	repo     git.Repo
	workTree string
	users    runproto.Manifest
	// unapplied has the user's files without any of the run's work.
	unapplied string
}

// Branch stores the agent's commits, unchanged, on a branch, and adds one commit for the changes that
// the agent left uncommitted. It does not change the user's working tree, index or HEAD.
func (t *Target) Branch(name string, options Options) (Outcome, error) {
	err := t.openStore()
	if err == nil {
		err = t.checkBranch(name)
	}
	if err != nil {
		return Outcome{}, err
	}
	b, err := t.newBranchBuilder()
	if err != nil {
		return Outcome{}, err
	}
	defer os.RemoveAll(filepath.Dir(b.workTree))
	touched, err := b.touched(options.Exclude)
	if err != nil {
		return Outcome{}, err
	}
	old, err := t.findBranch(name, options.Force)
	if err != nil {
		return Outcome{}, err
	}
	agentsHead := t.run.AgentsHead()
	head, err := b.commitUncommitted(agentsHead, touched, old)
	if err != nil || head == b.users.Head && len(t.run.Result.Refs) == 0 && old.id == "" {
		return Outcome{}, err
	}
	outcome := Outcome{Branch: name}
	outcome.Replaced, err = t.checkMove(old, head, options.Force)
	if err != nil {
		return Outcome{}, err
	}
	all, err := b.reviewCommits(agentsHead, head, options.Caution)
	if err != nil {
		return Outcome{}, err
	}
	commits, err := t.store.NewCommits(append(b.users.Commits(), old.id), slices.DeleteFunc(append(t.run.Result.Tips(), head), isEmpty), -1)
	if err != nil {
		return Outcome{}, err
	}
	outcome.Commits = len(commits)
	outcome.Warnings, err = b.warnings(all)
	if err != nil {
		return Outcome{}, err
	}
	return t.publish(outcome, old.id, head, len(options.Exclude) > 0)
}

func isEmpty(id string) bool { return id == "" }

// touched returns the changes whose paths get their final state in the commit of the uncommitted work.
func (b *branchBuilder) touched(exclude []string) ([]git.Change, error) {
	changes, err := b.store.Changes(b.unapplied, b.run.Result.Tree)
	if err != nil {
		return nil, err
	}
	committed, err := b.newChanges(b.run.AgentsHead())
	if err != nil {
		return nil, err
	}
	touched := slices.Concat(changes, committed)
	// The files also have the changes of the user's commits that the agent's HEAD lacks.
	for _, other := range []string{b.users.Head, b.run.Result.Merging} {
		if b.store.IsAncestor(other, b.run.AgentsHead()) {
			continue
		}
		lacking, err := b.store.Changes(b.run.AgentsHead(), other)
		if err != nil {
			return nil, err
		}
		touched = append(touched, slices.DeleteFunc(lacking, func(c git.Change) bool { return c.OldMode == git.Submodule || c.NewMode == git.Submodule })...)
	}
	moved, err := b.renames(b.unapplied, changes)
	if err != nil {
		return nil, err
	}
	isExcluded, err := b.exclusion(touched, exclude, moved)
	excluded := func(c git.Change) bool { return isExcluded(c.Path) }
	if err == nil && len(exclude) > 0 {
		err = b.checkExcluded(excluded)
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(touched, excluded), nil
}

func (t *Target) checkBranch(name string) error {
	if !t.run.Sent.Repository || t.project.GitDir == "" {
		return t.notAsBranch("%s is no git repository, so it can have no branch", t.project.Root)
	}
	if t.run.Result.NoBranch != "" {
		return failure.Hint(errors.New(t.run.Result.NoBranch), "qubicle apply %s, without --branch, brings in the files", t.run.ID)
	}
	repo := t.project.Repo(t.ctx)
	if checked, err := repo.Output("check-ref-format", "--branch", name); err != nil || checked != name {
		return failure.Hint(fmt.Errorf("%s cannot name a branch", untrusted.Name(name)), "try one like agent/%s", t.run.ID)
	}
	branches, _ := repo.Output("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/") // if this fails, update-ref still refuses a clash
	for other := range strings.FieldsSeq(branches) {
		if other != name && runproto.RefsClash(name, other) {
			return failure.Hint(fmt.Errorf("git cannot have the branch %s beside %s", untrusted.Name(name), untrusted.Name(other)), "choose another name")
		}
	}
	if head := t.run.Snapshot().Head; head != "" {
		if _, err := repo.Output("cat-file", "-e", head); err != nil {
			return t.notAsBranch("the commit that was sent, %s, is no longer in the repository", head)
		}
	}
	return nil
}

func (t *Target) notAsBranch(format, name string) error {
	return failure.Hint(fmt.Errorf(format, untrusted.Name(name)), "qubicle apply %s, without --branch, brings in the files", t.run.ID)
}

func (t *Target) newBranchBuilder() (_ *branchBuilder, err error) {
	t.store.Repo = t.store.Borrowing(t.project.Objects()) // git writes no object that the user already has
	t.store.Repo = t.store.With("GIT_SHALLOW_FILE=" + filepath.Join(t.run.Store(t.ctx).Dir, "shallow"))
	scratch := filepath.Join(t.store.Dir, "tmp-branch")
	b := &branchBuilder{Target: t, users: t.run.Users(), workTree: filepath.Join(scratch, "files")}
	b.unapplied, _, err = t.run.UnappliedBase(t.ctx)
	if err != nil {
		return nil, err
	}
	b.repo = t.project.Repo(t.ctx).InWorkTree(b.workTree).WithIndex(filepath.Join(scratch, "index")).
		With("GIT_OBJECT_DIRECTORY=" + t.store.Objects()).AlsoBorrowing(t.store.Repo)
	for key, value := range map[string]string{
		"core.sparseCheckout": "false", "core.splitIndex": "false", "core.safecrlf": "false", "core.ignoreCase": "false",
	} {
		b.repo = b.repo.Configured(key, value)
	}
	return b, errors.Join(os.RemoveAll(scratch), os.MkdirAll(b.workTree, 0o700))
}

// checkExcluded returns an error if an excluded path is changed by a commit on any of the
// agent's refs, because commits are never rewritten.
func (b *branchBuilder) checkExcluded(excluded func(git.Change) bool) error {
	committed, err := b.newChanges(b.run.Result.Tips()...)
	if i := slices.IndexFunc(committed, excluded); i >= 0 {
		return b.notAsBranch("--exclude cannot take %s out of the agent's commits", committed[i].Path)
	}
	return err
}

// commitUncommitted commits the final state of the touched paths on top of head,
// as the user's git add would store them, and returns the new head. That keeps what the old branch must.
func (b *branchBuilder) commitUncommitted(head string, touched []git.Change, old oldBranch) (string, error) {
	for _, c := range touched {
		if c.OldMode == git.Submodule || c.NewMode == git.Submodule {
			return "", b.notAsBranch("the run changes the submodule or inner repository %s", c.Path)
		}
	}
	paths := git.Paths(touched)
	for _, commit := range []string{b.users.Head, head} { // the user's attributes, then the agent's
		if err := b.repo.Run(nil, nil, "read-tree", cmp.Or(commit, "--empty")); err != nil {
			return "", err
		}
		if err := b.checkPlain(b.repo, paths); err != nil {
			return "", err
		}
	}
	if err := b.checkPlain(b.project.Repo(b.ctx), paths); err != nil {
		return "", err
	}
	before, err := b.repo.Output("write-tree", "--missing-ok")
	if err != nil {
		return "", err
	}
	after, err := b.add(b.run.Result.Tree, paths)
	if err != nil {
		return "", err
	}
	parents := slices.DeleteFunc([]string{head, b.run.Result.Merging}, isEmpty)
	if old.isOurs && !b.store.IsAncestor(old.kept, head) {
		parents = append([]string{old.kept}, slices.DeleteFunc(parents, func(id string) bool { return b.store.IsAncestor(id, old.kept) })...)
	} else if after == before && b.run.Result.Merging == "" {
		return head, nil
	}
	if tree, _ := b.store.Output("rev-parse", "--quiet", "--verify", old.id+"^{tree}"); old.isOurs && tree == after &&
		!slices.ContainsFunc(parents, func(id string) bool { return !b.store.IsAncestor(id, old.id) }) {
		return old.id, nil
	}
	args := []string{"commit-tree", "--no-gpg-sign", after}
	for _, parent := range parents {
		args = append(args, "-p", parent)
	}
	repo := b.repo
	if _, err := repo.Output("var", "GIT_COMMITTER_IDENT"); err != nil {
		repo = repo.Configured("user.name", "Qubicle").Configured("user.email", "qubicle@localhost")
	}
	return repo.Filter(fmt.Sprintf("qubicle: uncommitted changes of run %s\n", b.run.ID), args...)
}

// checkPlain refuses paths whose content a branch cannot carry, because it lives
// in another repository or passes through a filter such as LFS.
func (b *branchBuilder) checkPlain(repo git.Repo, paths []string) error {
	inner := map[string]bool{}
	if err := repo.EachSubmodule(func(e git.Entry) { inner[e.Path] = true }); err != nil {
		return err
	}
	for _, name := range paths {
		for dir := range fsutil.SelfAndParents(name) {
			if inner[dir] {
				return b.notAsBranch("the run changes the submodule %s", dir)
			}
		}
	}
	filtered, err := repo.Filtered(paths)
	if len(filtered) > 0 {
		return b.notAsBranch("the run changes %s, which LFS or another filter manages", filtered[0])
	}
	return err
}

// add stages the versions of paths that are in tree, and returns the tree of the index.
func (b *branchBuilder) add(tree string, paths []string) (string, error) {
	var entries []git.Entry
	var present []string
	err := b.store.Walk(tree, func(e git.Entry, _ int64) error {
		if _, wanted := slices.BinarySearch(paths, e.Path); wanted && e.Mode != git.Folder {
			entries, present = append(entries, e), append(present, e.Path)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	subset, err := b.store.TreeOf("", entries)
	if err != nil {
		return "", err
	}
	if err := errors.Join(os.RemoveAll(b.workTree), os.Mkdir(b.workTree, 0o700)); err != nil {
		return "", err
	}
	raw := b.workTree + ".index"
	defer os.Remove(raw)
	if err := b.store.InWorkTree(b.workTree).WithIndex(raw).Run(nil, nil, "read-tree", "--reset", "-u", subset); err != nil {
		return "", err
	}
	// A .gitattributes among these files could name a filter, which git would now run.
	if err := b.checkPlain(b.repo, present); err != nil {
		return "", err
	}
	slices.Sort(present)
	absent := slices.DeleteFunc(slices.Clone(paths), func(name string) bool {
		_, found := slices.BinarySearch(present, name)
		return found
	})
	if err := b.repo.Run(git.Terminated(absent, 0), nil, "update-index", "--force-remove", "-z", "--stdin"); err != nil {
		return "", err
	}
	if err := b.repo.Run(git.Terminated(present, 0), nil, "update-index", "--add", "--replace", "-z", "--stdin"); err != nil {
		return "", err
	}
	return b.repo.Output("write-tree", "--missing-ok")
}

// warnings says if the branch may hold more than the agent has meant to commit.
func (b *branchBuilder) warnings(changes []git.Change) (warnings []string, _ error) {
	if b.run.Result.Stopped {
		warnings = append(warnings, "the agent had not finished its merge or rebase, so the last commit may hold conflict markers")
	}
	if b.users.Stopped != nil { // the user's changes are then those of the commits
		return warnings, nil
	}
	paths := git.Paths(changes)
	own, err := b.uncommitted(b.users.Head, b.unapplied, paths)
	for _, earlier := range b.run.EarlierSnapshots() {
		var dirty []string
		var committedSince []git.Change
		if err == nil && len(earlier.Joined) == 0 && earlier.Head != "" {
			dirty, err = b.uncommitted(earlier.Head, earlier.Tree, paths)
		}
		if len(dirty) > 0 && err == nil {
			committedSince, err = b.store.Changes(earlier.Head, b.users.Head)
		}
		committed := git.Paths(committedSince)
		own = append(own, slices.DeleteFunc(dirty, func(path string) bool { return slices.Contains(committed, path) })...)
	}
	if len(own) > 0 {
		warnings = append(warnings, "the branch also holds your own uncommitted work in:"+pathlist.Of(slices.Compact(slices.Sorted(slices.Values(own)))))
	}
	return warnings, err
}

// uncommitted returns those of paths in which the user's files differed from their commit head.
func (b *branchBuilder) uncommitted(head, files string, paths []string) ([]string, error) {
	differing, err := b.store.Changes(cmp.Or(head, b.store.Format.EmptyTree()), files)
	paths = slices.DeleteFunc(git.Paths(differing), func(path string) bool {
		_, found := slices.BinarySearch(paths, path)
		return !found
	})
	if err != nil || len(paths) == 0 {
		return nil, err
	}
	// Some differ only in the form in which git stores them.
	if err := b.repo.Run(nil, nil, "read-tree", cmp.Or(head, "--empty")); err != nil {
		return nil, err
	}
	committed, err := b.repo.Output("write-tree", "--missing-ok")
	if err != nil {
		return nil, err
	}
	sent, err := b.add(files, paths)
	if err != nil {
		return nil, err
	}
	return b.repo.List(nil, "diff-tree", "-r", "-z", "--name-only", "--no-renames", committed, sent)
}
