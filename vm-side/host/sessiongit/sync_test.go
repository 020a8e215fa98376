package sessiongit

import (
	"errors"
	"testing"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// newSession makes a project and its private git folder, and runs the user's and the agent's commands in them.
func newSession(t *testing.T, user, agent string) (r *Repository, private Git) {
	dir, ctx := gittest.Isolate(t), t.Context()
	root := dir + "/project"
	gittest.Shell(t, dir, `mkdir scratch; git init -q project; cd project; echo user >file; git add file; git commit -qm first
git branch release; git update-ref refs/remotes/origin/main HEAD`)
	p, err := project.Find(ctx, root)
	gittest.Must(t, err)
	r, err = Create(ctx, p, store.Record{}, dir+"/private", dir+"/scratch", runproto.Limits{Size: 1 << 20, Files: 100}, func() (bool, bool) { return false, false })
	gittest.Must(t, err)
	gittest.Shell(t, dir, `echo "$PWD/project/.git/objects" >private/objects/info/alternates`) // in place of the mount
	gittest.Shell(t, root, user+"\nexport GIT_DIR=../private\n"+agent)
	return r, git.UserAt(ctx, r.Dir, root).Run
}

// bringBack takes the steps of Sync, except for the quarantine, which needs a sandbox.
func bringBack(t *testing.T, r *Repository, private Git) error {
	users := r.project.Repo(t.Context()).Run
	user, userErr := r.read(users)
	agent, agentErr := r.read(private)
	objects, storeErr := git.CreateStore(t.Context(), r.scratch+"/store", r.format)
	gittest.Must(t, errors.Join(userErr, agentErr, storeErr))
	gittest.Shell(t, r.Dir, `cp -R objects/?? ../scratch/store/objects || :`) // the agent may have made none
	objects.Repo = objects.Borrowing(r.project.GitDir + "/objects")
	w := work{Repository: r, ctx: t.Context(), user: user, agent: agent, store: objects}
	if err := w.find(nil); err != nil {
		return err
	}
	if err := w.check(); err != nil {
		return err
	}
	return w.publish(users)
}

const commit = "echo agent >file; git commit -qam agent; "

func TestTheUsersChangesGoIn(t *testing.T) {
	r, private := newSession(t, "git switch -qc topic; git commit -q --allow-empty -m second; git branch -qD release; touch new; git add new", "")
	gittest.Must(t, r.Sync(t.Context(), private, t.Errorf))
	const describe = "git show-ref --head; git symbolic-ref HEAD; git ls-files --stage"
	if got, want := gittest.Shell(t, r.project.Root, "export GIT_DIR=../private; "+describe), gittest.Shell(t, r.project.Root, describe); got != want {
		t.Errorf("the session has\n%s\nwant\n%s", got, want)
	}
}

func TestCommitsAndStagedFilesReturnButTagsDoNot(t *testing.T) {
	r, private := newSession(t, "", commit+"git tag v1; echo staged >new; git add new")
	gittest.Must(t, bringBack(t, r, private))
	if got := gittest.Shell(t, r.project.Root, "git show main:file :new; git tag"); got != "agent\nstaged" {
		t.Errorf("the user's repository has %q", got)
	}
}

func TestWorkThatMustNotReturn(t *testing.T) {
	for _, c := range []struct{ user, agent, want string }{
		{"", "git commit -q --amend -m other", "main would lose commits"},
		{"git commit -q --allow-empty -m user", commit, "you have moved main"},
		{"", "git branch -f release $(git commit-tree -p HEAD -m x HEAD^{tree})", "release is neither your current branch nor"},
		{"", "git branch origin/main", "could be mistaken for"},
		{"", "git branch 'a;b'", "has an unusual name"},
		{"", "echo run >.envrc; git add .envrc; git commit -qm add; git rm -q .envrc; git commit -qm remove", ".envrc is held"},
	} {
		t.Run(c.want, func(t *testing.T) {
			r, private := newSession(t, c.user, c.agent)
			gittest.WantError(t, bringBack(t, r, private), c.want)
		})
	}
}
