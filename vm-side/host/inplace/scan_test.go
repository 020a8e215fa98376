package inplace

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"qubicle/internal/exact"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/sandbox/trust"
)

func TestScanFindsHeldPaths(t *testing.T) {
	root := gittest.Isolate(t)
	gittest.Shell(t, root, `mkdir -p .git sub/.vscode bare/objects bare/refs node_modules/p/.vscode .github
		touch sub/.envrc sub/.vscode/x bare/HEAD node_modules/p/hook .github/copilot-instructions.md plain
		ln -s .. out; ln -s sub in; ln -s sub tools`)
	s := loadFolders(root).scan(map[string]string{"node_modules/p/hook": "a hook", "tools/hook": "a hook", "absent": "a hook"})
	want := []string{".git", ".github/copilot-instructions.md", "bare", "node_modules/p/hook", "sub/.envrc", "sub/.vscode", "tools"}
	if got := slices.Sorted(slices.Values(s.protectedNames())); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if s.Held["out"].Reason != reasonLinkOut || len(s.Held) != len(want)+1 {
		t.Errorf("got %+v", s.Held)
	}
}

func TestOnlyNewHeldPathsAreMarked(t *testing.T) {
	root := gittest.Isolate(t)
	gittest.Shell(t, root, "touch .envrc")
	before := loadFolders(root).scan(map[string]string{"hook": "a hook"})
	if stored, err := json.Marshal(before); err != nil || !strings.Contains(string(stored), `"wired":{"hook":"a hook"}`) {
		t.Errorf("the stored form has changed: %s, %v", stored, err)
	}
	grant := &trust.Grant{Root: exact.String(root)}
	gittest.Must(t, grant.Save())
	gittest.Shell(t, root, "mkdir -p node_modules/p; touch hook plain")
	if planted, err := markNewPaths(grant, before, loadFolders(root)); err != nil || !slices.Equal(planted, []string{"hook: a hook"}) {
		t.Errorf("got %q, %v", planted, err)
	}
	for _, name := range []string{"/hook", "/node_modules/p"} {
		gittest.WantError(t, trust.Check(root+name), "may have made "+root+name)
	}
	for _, name := range []string{"/.envrc", "/plain"} {
		gittest.Must(t, trust.Check(root+name))
	}
}
