package sessiongit

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
)

const (
	maxCommits = 10_000
	// asNewBranch is the cure for commits that cannot go where the agent put them.
	asNewBranch = "git switch -c NAME in the session brings the commits back as a new branch"
)

// check returns the reason why the work must not return, if there is one.
func (w *work) check() error {
	switch {
	case w.isEmpty():
		return nil
	case w.user.unmerged:
		return errors.New("your own index has a conflict")
	}
	if err := cmp.Or(w.checkKinds(), w.checkHead()); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(w.refs)) {
		if err := w.checkBranch(name); err != nil {
			return err
		}
	}
	touched, err := w.touched()
	if err != nil {
		return err
	}
	return w.review(touched)
}

func (w *work) checkKinds() error {
	var want strings.Builder
	commits := slices.Concat(w.tips(), w.stashes)
	want.WriteString(strings.Repeat("commit\n", len(commits)) + strings.Repeat("blob\n", len(w.blobs())))
	var got strings.Builder
	if err := w.store.Run(git.Terminated(append(commits, w.blobs()...), '\n'), &got, "cat-file", "--batch-check=%(objecttype)"); err != nil {
		return err
	}
	if got.String() != want.String() {
		return errors.New("a commit or a staged file is missing")
	}
	return nil
}

func short(ref string) string { return strings.TrimPrefix(ref, "refs/heads/") }

// mayMove reports whether the session may put the user on a branch, and add commits to it.
func (w *work) mayMove(name string) bool {
	return name == w.usersBranch || w.made[name] || w.user.refs[name] == "" && w.base.refs[name] == ""
}

func (w *work) checkHead() error {
	switch {
	case w.head == "":
		return nil
	case w.user.head != w.base.head:
		return failure.Hint(errors.New("you have switched branches meanwhile"), "switch to the same branch in the session")
	case w.detached != "":
		return failure.Hint(errors.New("the session's HEAD is on no branch"), asNewBranch)
	case !w.mayMove(w.head):
		return failure.Hint(fmt.Errorf("%s is neither your current branch nor one that this session made", short(w.head)), asNewBranch)
	}
	return nil
}

func (w *work) checkBranch(name string) error {
	before, after := w.refs[name][0], w.refs[name][1]
	switch {
	case before == "" && w.base.refs[name] != "":
		return failure.Hint(fmt.Errorf("you have deleted %s meanwhile", short(name)), asNewBranch)
	case !w.mayMove(name):
		return failure.Hint(fmt.Errorf("%s is neither your current branch nor one that this session made", short(name)), asNewBranch)
	case before == "":
		return w.checkNewName(short(name))
	}
	_, err := w.store.Output("merge-base", "--is-ancestor", before, after)
	switch {
	case !git.No(err):
		return err
	case before != w.base.refs[name]:
		return failure.Hint(fmt.Errorf("you have moved %s meanwhile", short(name)), "git rebase %.12s in the session puts its commits on top of yours", before)
	}
	return failure.Hint(fmt.Errorf("%s would lose commits, and only a fast-forward returns", short(name)), asNewBranch)
}

// checkNewName refuses a branch that git would prefer to something that the user means by the same name.
func (w *work) checkNewName(name string) error {
	first, _, _ := strings.Cut(name, "/")
	shadows := slices.Contains([]string{"refs", "heads", "tags", "remotes", "stash"}, first) || strings.HasSuffix(name, "HEAD") || len(name) >= 7 && syntax.Hex.Matches(name)
	for ref := range w.user.refs {
		shadows = shadows || strings.HasPrefix(ref, "refs/remotes/"+first+"/") || ref == "refs/tags/"+name
	}
	if shadows {
		return failure.Hint(fmt.Errorf("a branch named %s could be mistaken for a remote branch, a tag or a commit", name), "rename it with git branch -m")
	}
	return nil
}

// touched returns every version of a file that the user could check out because of the work.
func (w *work) touched() (all []git.Change, err error) {
	var listed strings.Builder
	if err := w.store.Run(git.Terminated(append(w.tips(), w.known()...), '\n'), &listed, "rev-list", "--stdin", "--max-count="+strconv.Itoa(maxCommits+1)); err != nil {
		return nil, err
	}
	commits := strings.Fields(listed.String())
	if len(commits) > maxCommits {
		return nil, fmt.Errorf("there are more than %d new commits", maxCommits)
	}
	count := 0
	add := func(c git.Change) error {
		count++
		switch {
		case count > 2*w.limits.Files+maxCommits:
			return errors.New("they change more files than max_files allows")
		case c.NewMode != git.Absent && !git.SafePath(c.Path, c.NewMode):
			return fmt.Errorf("they hold the forbidden path %s", untrusted.Name(untrusted.Clip(c.Path, 200)))
		case c.OldMode == git.Submodule || c.NewMode == git.Submodule:
			return fmt.Errorf("they change the submodule or inner repository %s", untrusted.Name(c.Path))
		case c.OldMode != git.Folder && c.NewMode != git.Folder:
			all = append(all, c)
		}
		return nil
	}
	if len(commits) > 0 {
		err = w.store.EachCommitChange(commits, add)
	}
	// A branch can also be moved to a commit that the user has only fetched.
	steps := slices.DeleteFunc(slices.Collect(maps.Values(w.refs)), func(ids [2]string) bool { return ids[0] == "" })
	if arrived := cmp.Or(w.refs[w.head][1], w.user.refs[w.head]); arrived != "" {
		steps = append(steps, [2]string{cmp.Or(w.user.commit(), w.format.EmptyTree()), arrived})
	}
	for _, ids := range steps {
		if err == nil {
			err = w.store.EachChange(nil, add, "-t", ids[0], ids[1])
		}
	}
	none := strings.Repeat("0", len(w.format.EmptyTree()))
	for _, e := range w.index {
		old := w.user.index[e.Path]
		all = append(all, git.Change{Path: e.Path, OldMode: cmp.Or(old.Mode, git.Absent), OldID: cmp.Or(old.ID, none), NewMode: cmp.Or(e.Mode, git.Absent), NewID: cmp.Or(e.ID, none)})
	}
	slices.SortFunc(all, func(a, b git.Change) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.NewID, b.NewID), cmp.Compare(a.OldID, b.OldID))
	})
	return slices.Compact(all), err
}

func (w *work) review(touched []git.Change) error {
	var written []string
	for _, c := range touched {
		if c.NewMode != git.Absent {
			written = append(written, c.Path)
		}
	}
	if len(written) > 0 { // the session has none of the user's filters, so it would store such a file as it is
		if filtered, err := w.project.Repo(w.ctx).Filtered(written); err != nil {
			return err
		} else if len(filtered) > 0 {
			return fmt.Errorf("%s is managed by LFS or another filter", untrusted.Name(filtered[0]))
		}
	}
	findings, err := review.Commits(w.ctx, w.project, w.store, touched)
	if i := slices.IndexFunc(findings, func(f review.Finding) bool { return f.Level == review.Held }); i >= 0 {
		return fmt.Errorf("%s is held: %s", untrusted.Name(string(findings[i].Path)), findings[i].Reason)
	}
	return err
}
