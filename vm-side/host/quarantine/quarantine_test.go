package quarantine

import (
	"errors"
	"testing"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

func TestMoreChangesThanTheFirstComparisonHoldsCanPass(t *testing.T) {
	store, err := git.CreateStore(t.Context(), gittest.Isolate(t), git.SHA1)
	gittest.Must(t, err)
	// 40,000 files, whose long paths take git's memory.
	tree := gittest.Shell(t, store.Dir, `kind="100644 blob"; id=$(git hash-object -w /dev/null)
		for count in 200 200 1 1 1 1 1 1 1 1 1 1 1 1; do
			id=$(seq -f "$kind $id	%0250g" $count | git mktree); kind="040000 tree"
		done; echo $id`)
	r := Receiver{Store: store, Limits: runproto.Limits{Files: 200_000, Size: 1}}
	if _, err := r.checkChanged(store, git.SHA1.EmptyTree(), tree, 0); !errors.Is(err, errTooManyChanges) {
		t.Fatalf("the first comparison ended with %v", err)
	}
	gittest.Must(t, r.checkTree(t.Context(), git.SHA1.EmptyTree(), tree))
}
