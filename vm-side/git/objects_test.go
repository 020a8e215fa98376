package git_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

func TestNewObjectsHasAllThatTheEarlierTreeLacks(t *testing.T) {
	dir := gittest.Isolate(t)
	random := rand.New(rand.NewPCG(1, 0))
	path := func() string { return []string{"a", "b", "a/a", "a/b", "b/a", "a/b/c"}[random.IntN(6)] }
	from := gittest.Shell(t, dir, "git init -q; git write-tree")
	for range 40 {
		script := ""
		for range 3 {
			script += fmt.Sprintf([]string{
				"rm -rf %[1]s; mkdir -p $(dirname %[1]s); echo %[2]s >%[1]s", "rm -rf %[1]s; mkdir -p %[1]s; echo %[2]s >%[1]s/f", "mv %s %s", "cp -r %s %s", "rm -r %s; : %s",
			}[random.IntN(5)], path(), path()) + "\n"
		}
		to := gittest.Shell(t, dir, "set +e; exec 2>/dev/null\n"+script+"git add -A; git write-tree")
		got, err := git.User(t.Context(), dir).NewObjects(from, to)
		gittest.Must(t, err)
		list := func(revisions string) []string {
			return strings.Fields(gittest.Shell(t, dir, "git rev-list --objects --no-object-names "+revisions))
		}
		all, lacking := list(to), list(to+" ^"+from)
		if slices.ContainsFunc(got, func(id string) bool { return !slices.Contains(all, id) }) ||
			slices.ContainsFunc(lacking, func(id string) bool { return !slices.Contains(got, id) }) {
			t.Fatalf("after\n%sgot %q, want at least %q and at most %q", script, got, lacking, all)
		}
		from = to
	}
}

func TestNewObjectsLeavesOutWhatHasOnlyMoved(t *testing.T) {
	dir := gittest.Isolate(t)
	from := gittest.Shell(t, dir, "git init -q; mkdir d; echo 1 >d/f; echo 2 >g; git add .; git write-tree")
	to := gittest.Shell(t, dir, "git mv d e; git mv g h; git write-tree")
	if got, err := git.User(t.Context(), dir).NewObjects(from, to); err != nil || !slices.Equal(got, []string{to}) {
		t.Errorf("got %q and %v, want only the top folder", got, err)
	}
}
