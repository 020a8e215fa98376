package apply

import (
	"testing"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// fixture is a project with one finished run.
type fixture struct {
	*Target
	t    *testing.T
	root string
}

// newFixture stores a run whose agent ran script. The project has the file a, whose
// five lines are 1 to 5, and the file b.
func newFixture(t *testing.T, script string) fixture {
	top := gittest.Isolate(t)
	root := top + "/project"
	gittest.Shell(t, top, "git init -q project; cd project; seq 5 >a; echo b >b; git add .; git commit -qm first; cp -a . ../guest; cd ../guest\n"+script)
	t.Chdir(root)
	p, err := project.Find(t.Context(), root)
	gittest.Must(t, err)
	run, err := store.Create(store.Record{Project: exact.String(root)})
	gittest.Must(t, err)
	bundle, err := p.Pack(t.Context(), run.Scratch(), project.Selection{Limits: runproto.Limits{Size: 1 << 20, Files: 100}}, func() {})
	gittest.Must(t, err)
	run.Sent = bundle.Manifest
	gittest.Must(t, run.StoreSent(t.Context(), bundle))

	// The quarantine needs a sandbox, so the result is written into a copy of what was sent.
	gittest.Shell(t, run.Store(t.Context()).Dir, "cp -a . ../result-1")
	run.Result = &store.Result{Store: "result-1"}
	guest := run.Store(t.Context()).InWorkTree(top + "/guest").WithIndex(top + "/index")
	gittest.Must(t, guest.Run(nil, nil, "add", "--all"))
	run.Result.Tree, err = guest.Output("write-tree")
	gittest.Must(t, err)
	gittest.Must(t, run.Finish(store.Finished, 0))
	target, err := Open(t.Context(), run.Run)
	gittest.Must(t, err)
	t.Cleanup(target.Close)
	return fixture{target, t, root}
}

// want runs script in the project and compares its output, joined into one line.
func (f fixture) want(script, output string) {
	f.t.Helper()
	if got := gittest.Shell(f.t, f.root, "{ "+script+"; } | xargs"); got != output {
		f.t.Errorf("%s: got %q, want %q", script, got, output)
	}
}

func (f fixture) apply(options Options) error {
	_, err := f.Files(options)
	return err
}

func (f fixture) undo() error {
	_, err := f.Undo()
	return err
}

func TestApplyAndUndoKeepTheUsersEdits(t *testing.T) {
	f := newFixture(t, "sed -i s/1/agent/ a; rm b; mkdir d; echo new >d/c")
	f.want("sed -i s/5/user/ a; chmod 600 a b", "")
	gittest.Must(t, f.apply(Options{}))
	f.want("cat a d/c; ls; stat -c %a a", "agent 2 3 4 user new a d 600")
	gittest.WantError(t, f.apply(Options{}), "is already applied")
	gittest.Must(t, f.undo())
	f.want("cat a b; ls; stat -c %a b", "1 2 3 4 user b a b 600")
	gittest.WantError(t, f.undo(), "nothing to undo")
}

func TestAConflictChangesNothingWithoutMarkers(t *testing.T) {
	f := newFixture(t, "sed -i s/1/agent/ a; echo agent >b")
	f.want("sed -i s/1/user/ a", "")
	gittest.WantError(t, f.apply(Options{}), "your own changes conflict")
	f.want("cat a b", "user 2 3 4 5 b")
	gittest.Must(t, f.apply(Options{Markers: true}))
	f.want("cat a b", "<<<<<<< yours user ======= agent >>>>>>> agent 2 3 4 5 agent")
}

func TestHeldPathsAndExclusions(t *testing.T) {
	f := newFixture(t, "echo x >.envrc; echo x >Makefile; mv a renamed")
	gittest.WantError(t, f.apply(Options{Caution: RefuseHeld}), "held   .envrc")
	gittest.WantError(t, f.apply(Options{Exclude: []string{".envrc"}}), "noted  Makefile")
	gittest.WantError(t, f.apply(Options{Exclude: []string{"typo"}}), "changes nothing at typo")
	gittest.Must(t, f.apply(Options{Caution: RefuseHeld, Exclude: []string{".envrc", "renamed"}}))
	f.want("git status --short", "?? Makefile")
}

func TestApplyDoesNotWriteThroughALink(t *testing.T) {
	f := newFixture(t, "mkdir d; echo new >d/c")
	f.want("mkdir ../outside; ln -s ../outside d", "")
	gittest.WantError(t, f.apply(Options{Caution: AcceptRisky, Markers: true}), "your own changes conflict")
	f.want("ls ../outside", "")
}

func TestBranchAndItsUndo(t *testing.T) {
	f := newFixture(t, "echo agent >b")
	for name, want := range map[string]string{"main": "already exists", "main/x": "beside main", "a..b": "cannot name a branch"} {
		_, err := f.Branch(name, Options{})
		gittest.WantError(t, err, want)
	}
	_, err := f.Branch("work", Options{})
	gittest.Must(t, err)
	f.want("git show work:b; cat b; git switch -q work", "agent b")
	gittest.WantError(t, f.undo(), "is checked out")
	f.want("git commit -q --allow-empty -m more; git switch -q main", "")
	gittest.WantError(t, f.undo(), "has moved")
	f.want("git branch -qf work work~", "")
	gittest.Must(t, f.undo())
	f.want("git branch", "* main")
}

func TestAnInterruptedApplyIsRolledBack(t *testing.T) {
	f := newFixture(t, "sed -i s/1/agent/ a; rm b; echo new >c")
	_, changes, err := f.pending()
	gittest.Must(t, err)
	editor, err := f.editor()
	gittest.Must(t, err)
	m, err := editor.Merge(changes, nil)
	gittest.Must(t, err)
	// This is commit without its last step, which clears the journal.
	gittest.Must(t, editor.Write(m, nil))
	f.unlock()
	f.want("sed -i s/5/user/ a; ls", "a c")
	if ids, err := Recover(t.Context(), f.root); err != nil || len(ids) != 1 || ids[0] != f.run.ID {
		t.Errorf("got %q, %v", ids, err)
	}
	f.want("cat a b; git status --short", "1 2 3 4 user b M a")
}
