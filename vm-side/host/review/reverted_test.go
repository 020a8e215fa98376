package review

import (
	"strings"
	"testing"

	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

func TestReverted(t *testing.T) {
	store, err := git.CreateStore(t.Context(), gittest.Isolate(t), git.SHA1)
	gittest.Must(t, err)
	// Commas end lines. "-" is no file, "?" is one that the store lacks, and "*" starts an executable.
	entry := func(text string) (git.Mode, string) {
		switch text {
		case "-":
			return git.Absent, strings.Repeat("0", 40)
		case "?":
			return "100644", strings.Repeat("1", 40)
		}
		text, isExecutable := strings.CutPrefix(text, "*")
		id, err := store.Filter(strings.ReplaceAll(text, ",", "\n"), "hash-object", "-w", "--stdin")
		gittest.Must(t, err)
		return map[bool]git.Mode{false: "100644", true: git.Executable}[isExecutable], id
	}
	change := func(from, to string) []git.Change {
		c := git.Change{Path: "f"}
		c.OldMode, c.OldID = entry(from)
		c.NewMode, c.NewID = entry(to)
		return []git.Change{c}
	}
	for versions, want := range map[string]bool{
		"a, a,mine, a,mine,agent,": false, "a, a,mine, mine,": false, "a,b, a, a,agent,": false, "- new, new,agent,": false,
		"a,b, a\r,b\r, a\r,agent\r,": false, "? a, a,agent,": false, "a, *a, *agent,": false,
		"a, a,mine, a,agent,": true, "a, a,a, a,agent,": true, "a,b, a, agent,b,": true, "a,b, b,a, a,b,": true, "- new, -": true,
		"a, - agent,": true, "a,b, b,a, a,b,agent,": true, "? a, agent,": true, "a, *a, a,agent,": true,
	} {
		v := strings.Split(versions, " ")
		if got, err := Reverted(store, change(v[0], v[1]), change(v[1], v[2])); err != nil || (len(got) == 1) != want {
			t.Errorf("%q gives %q and %v", versions, got, err)
		}
	}
}
