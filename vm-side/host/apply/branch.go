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
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
)

// branchBuilder builds a branch in the run's store. The user's repository gets
// nothing until all of it has passed review.
type branchBuilder struct {
	*Target
	// repo runs git with the user's line-end conversions and author name. It reads a temporary
	// index and working tree, and writes its objects to the run's store.
	repo     git.Repo
	workTree string
}

// Branch stores the agent's commits, unchanged, on a new branch, and adds one commit for
// the changes that the agent left uncommitted. It does not change the user's working tree,
// index or HEAD.
func (t *Target) Branch(name string, options Options) (Outcome, error) {
	if err := t.run.CheckEnded(); err != nil { // a branch is made once, and later commits could not be added to it
		return Outcome{}, err
	}
	changes, err := t.changes(t.run.FirstSent())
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

	agentsHead := cmp.Or(t.run.Result.Head, t.run.Sent.Head)
	_, committed, err := b.newChanges(agentsHead)
	if err != nil {
		return Outcome{}, err
	}
	touched := slices.Concat(changes, committed)
	moved, err := t.renames(t.run.FirstSent(), changes)
	if err != nil {
		return Outcome{}, err
	}
	isExcluded, err := t.exclusion(touched, options.Exclude, moved)
	if err != nil {
		return Outcome{}, err
	}
	excluded := func(c git.Change) bool { return isExcluded(c.Path) }
	if len(options.Exclude) > 0 {
		if err := b.checkExcluded(excluded); err != nil {
			return Outcome{}, err
		}
	}
	touched = slices.DeleteFunc(touched, excluded)
	head, err := b.commitUncommitted(agentsHead, touched)
	if err != nil || head == t.run.Sent.Head && len(t.run.Result.Refs) == 0 {
		return Outcome{}, err
	}

	commits, all, err := b.newChanges(append(t.run.Result.Tips(), head)...)
	if err != nil {
		return Outcome{}, err
	}
	if err := b.checkPlain(t.project.Repo(t.ctx), pathsOf(all)); err != nil { // on the agent's other branches too
		return Outcome{}, err
	}
	if reading := t.run.Reading(); reading != nil {
		if err := t.checkBranchRead(reading, agentsHead, head); err != nil {
			return Outcome{}, err
		}
	}
	findings, err := review.Commits(t.ctx, t.project, t.store, all)
	if err == nil {
		err = t.refusal(findings, options.Caution, " and qubicle diff --commits "+t.run.ID)
	}
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Commits: len(commits)}
	outcome.Warning, err = b.usersOwnWork(all)
	if err != nil {
		return Outcome{}, err
	}
	outcome.Refs, err = t.publish(name, head)
	return outcome, err
}

func (t *Target) checkBranch(name string) error {
	if !t.run.Sent.Repository || t.project.GitDir == "" {
		return t.notAsBranch("%s is no git repository, so it can have no branch", t.project.Root)
	}
	if t.run.Applied != nil && t.run.Applied.Branch != "" {
		return failure.Hint(fmt.Errorf("run %s is already on the branch %s", t.run.ID, untrusted.Name(string(t.run.Applied.Branch))),
			"git branch can copy or rename it")
	}
	if t.run.Result.NoBranch != "" {
		return failure.Hint(errors.New(t.run.Result.NoBranch), "qubicle apply %s, without --branch, brings in the files", t.run.ID)
	}
	repo := t.project.Repo(t.ctx)
	if checked, err := repo.Output("check-ref-format", "--branch", name); err != nil || checked != name {
		return failure.Hint(fmt.Errorf("%s cannot name a branch", untrusted.Name(name)), "try one like agent/%s", t.run.ID)
	}
	current, _ := repo.Output("symbolic-ref", "--quiet", "HEAD") // none when detached
	if _, err := repo.Output("show-ref", "--verify", "--quiet", "refs/heads/"+name); err == nil || current == "refs/heads/"+name {
		return failure.Hint(fmt.Errorf("the branch %s already exists", untrusted.Name(name)), "choose a new name")
	}
	branches, _ := repo.Output("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads/") // if this fails, update-ref still refuses a clash
	for other := range strings.FieldsSeq(branches) {
		if runproto.RefsClash(name, other) {
			return failure.Hint(fmt.Errorf("git cannot have the branch %s beside %s", untrusted.Name(name), untrusted.Name(other)), "choose another name")
		}
	}
	if head := t.run.Sent.Head; head != "" {
		if _, err := repo.Output("cat-file", "-e", head); err != nil {
			return t.notAsBranch("the commit that was sent, %s, is no longer in the repository", head)
		}
	}
	return nil
}

func (t *Target) notAsBranch(format, name string) error {
	return failure.Hint(fmt.Errorf(format, untrusted.Name(name)), "qubicle apply %s, without --branch, brings in the files", t.run.ID)
}

func (t *Target) newBranchBuilder() (*branchBuilder, error) {
	objects, err := t.project.GitPath(t.ctx, "objects")
	if err != nil {
		return nil, err
	}
	t.store.Repo = t.store.Borrowing(objects) // git writes no object that the user already has
	scratch := filepath.Join(t.store.Dir, "tmp-branch")
	b := &branchBuilder{Target: t, workTree: filepath.Join(scratch, "files")}
	b.repo = t.project.Repo(t.ctx).InWorkTree(b.workTree).WithIndex(filepath.Join(scratch, "index")).
		With("GIT_OBJECT_DIRECTORY=" + t.store.Objects()).Borrowing(objects)
	for key, value := range map[string]string{
		"core.sparseCheckout": "false", "core.splitIndex": "false", "core.safecrlf": "false", "core.ignoreCase": "false",
	} {
		b.repo = b.repo.Configured(key, value)
	}
	return b, errors.Join(os.RemoveAll(scratch), os.MkdirAll(b.workTree, 0o700))
}

// newChanges returns the commits up to tips that the user lacks, and every
// change to a file in any of them.
func (b *branchBuilder) newChanges(tips ...string) (commits []string, changes []git.Change, err error) {
	tips = slices.DeleteFunc(tips, func(id string) bool { return id == "" })
	commits, err = b.store.NewCommits(b.run.Sent.Head, tips, -1)
	if err != nil {
		return nil, nil, err
	}
	err = b.store.EachCommitChange(commits, func(c git.Change) error {
		if c.OldMode != git.Folder && c.NewMode != git.Folder {
			changes = append(changes, c)
		}
		return nil
	})
	return commits, changes, err
}

// checkExcluded returns an error if an excluded path is changed by a commit on any of the
// agent's refs, because commits are never rewritten.
func (b *branchBuilder) checkExcluded(excluded func(git.Change) bool) error {
	_, committed, err := b.newChanges(b.run.Result.Tips()...)
	if i := slices.IndexFunc(committed, excluded); i >= 0 {
		return b.notAsBranch("--exclude cannot take %s out of the agent's commits", committed[i].Path)
	}
	return err
}

// commitUncommitted commits the final state of the touched paths on top of head,
// as the user's git add would store them, and returns the new head.
func (b *branchBuilder) commitUncommitted(head string, touched []git.Change) (string, error) {
	for _, c := range touched {
		if c.OldMode == git.Submodule || c.NewMode == git.Submodule {
			return "", b.notAsBranch("the run changes the submodule or inner repository %s", c.Path)
		}
	}
	paths := pathsOf(touched)
	for _, commit := range []string{b.run.Sent.Head, head} { // the user's attributes, then the agent's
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
	if err != nil || after == before {
		return head, err
	}
	args := []string{"commit-tree", "--no-gpg-sign", after}
	if head != "" {
		args = append(args, "-p", head)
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

// usersOwnWork returns a warning if changes touch files in which the user had uncommitted
// edits when the project was sent.
func (b *branchBuilder) usersOwnWork(changes []git.Change) (string, error) {
	if err := b.repo.Run(nil, nil, "read-tree", cmp.Or(b.run.Sent.Head, "--empty")); err != nil {
		return "", err
	}
	committed, err := b.repo.Output("write-tree", "--missing-ok")
	if err != nil {
		return "", err
	}
	sent, err := b.add(b.run.FirstSent(), pathsOf(changes))
	if err != nil {
		return "", err
	}
	own, err := b.repo.List(nil, "diff-tree", "-r", "-z", "--name-only", "--no-renames", committed, sent)
	if len(own) == 0 {
		return "", err
	}
	return "the branch also holds your own uncommitted work in:" + list(own), err
}

// pathsOf returns each changed path once, in order.
func pathsOf(changes []git.Change) []string {
	paths := make([]string, len(changes))
	for i, c := range changes {
		paths[i] = c.Path
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
