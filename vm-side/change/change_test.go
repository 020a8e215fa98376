package change

import (
	"testing"

	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/git/snapshot"
)

// newEditor returns one for a folder with the file b.
func newEditor(t *testing.T) Editor {
	top := gittest.Isolate(t)
	gittest.Shell(t, top, "mkdir folder; echo b >folder/b")
	folder, err := snapshot.OpenFolder(top + "/folder")
	gittest.Must(t, err)
	t.Cleanup(folder.Close)
	store, err := git.CreateStore(t.Context(), top+"/store", git.SHA1)
	gittest.Must(t, err)
	return Editor{folder, store, new(Journal), func() error { return nil }}
}

func (e Editor) want(t *testing.T, script, output string) {
	t.Helper()
	if got := gittest.Shell(t, e.Folder.Root, "{ "+script+"; } | xargs"); got != output {
		t.Errorf("%s: got %q, want %q", script, got, output)
	}
}

func TestARollbackKeepsBothVersionsOfAFileSavedMeanwhile(t *testing.T) {
	e, temporary := newEditor(t), temporaryName(".", "b", spareSuffix)
	e.want(t, "mv b "+temporary+"; echo saved >b", "")
	_, _, err := e.newWriter(nil).putBack(temporary, git.Change{Path: "b", OldMode: git.File, NewMode: git.Absent})
	gittest.Must(t, err)
	e.want(t, "cat b b.qubicle-kept-1", "saved b")
}

func TestAFileThatChangedIsNotDisplaced(t *testing.T) {
	e := newEditor(t)
	_, err := e.newWriter(nil).displace(git.Change{Path: "b", OldMode: git.File, OldID: git.SHA1.EmptyBlob(), NewMode: git.Absent}, "")
	gittest.WantError(t, err, "b was changed just now")
	e.want(t, "cat b", "b")
}
