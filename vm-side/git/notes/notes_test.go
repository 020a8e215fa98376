package notes

import (
	"strings"
	"testing"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

func TestCheckRefusesWhatLeavesItsPlaceOrIsMissing(t *testing.T) {
	store, err := git.CreateStore(t.Context(), t.TempDir(), git.SHA1)
	gittest.Must(t, err)
	blob, err := store.Filter("x", "hash-object", "-w", "--stdin")
	gittest.Must(t, err)
	file := func(path exact.String) runproto.Stopped {
		return runproto.Stopped{Files: []runproto.File{{Path: path}}}
	}
	entry := func(record string) runproto.Stopped { return runproto.Stopped{Index: []string{record}} }
	for _, good := range []runproto.Stopped{file("MERGE_HEAD"), file("rebase-merge/done"), entry("100644 " + blob + " 2\ta")} {
		if !Check(store, &good) {
			t.Errorf("%+v is refused", good)
		}
	}
	for _, bad := range []runproto.Stopped{
		file("config"), file("hooks/pre-commit"), file("rebase-merge/../config"), file("/MERGE_HEAD"),
		entry("100644 " + blob + " 0\t.git/config"), entry("100644 " + strings.Repeat("1", 40) + " 0\ta"), entry("100644 " + blob + " 0\ta\x00b"),
		{Commits: []string{blob}}, {Commits: []string{"--all"}},
	} {
		if Check(store, &bad) {
			t.Errorf("%+v passes", bad)
		}
	}
}
