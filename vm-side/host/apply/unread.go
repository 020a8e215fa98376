package apply

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/store"
)

// A person who has read a diff expects apply to take just that. The checks in this file
// refuse anything else. They let a run pass whose diff nobody was shown.

// CheckMeant refuses run if the words by which it was found, which are none or a name, could
// also mean another run whose diff a person has read since.
func CheckMeant(run *store.Run, typed []string) error {
	runs, _, err := store.List(string(run.Project))
	if err != nil {
		return err
	}
	if len(typed) > 0 {
		name, _, _ := strings.Cut(typed[0], "@")
		runs = slices.DeleteFunc(runs, func(other *store.Run) bool { return other.Name != name })
	}
	read := store.LastRead(runs)
	if read == nil || read.ID == run.ID {
		return nil
	}
	return failure.WithStatus(failure.Refused, failure.Hint(
		fmt.Errorf("nothing was applied, because the diff that you read last is that of run %s, and this would apply run %s", read.ID, run.ID),
		"qubicle apply %s applies what you read, and qubicle drop %[1]s discards it; qubicle diff %s shows the other", read.ID, run.ID))
}

// checkFilesRead refuses if, at a path that is taken, the run's files are not as they were shown.
func (t *Target) checkFilesRead(reading *store.Reading, base string, taken func(path string) bool) error {
	changes, err := t.changesByPath(base)
	if err != nil {
		return err
	}
	// What is left of a change after a part was applied needs no second reading.
	whole := changes
	if base != t.run.Snapshot().Tree {
		whole, err = t.changesByPath(t.run.Snapshot().Tree)
		if err != nil {
			return err
		}
	}
	var unread []string
	for path, c := range changes {
		if seen, ok := reading.Files[path]; taken(path) && (!ok || seen != c && seen != whole[path]) {
			unread = append(unread, path)
		}
	}
	// To take back a change that was shown, such as a new check, is unread work too.
	var withdrawn []string
	for path, seen := range reading.Files {
		if _, pending := changes[path]; !pending && taken(path) && whole[path].New() != seen.New() && seen.Old() != seen.New() {
			withdrawn = append(withdrawn, path)
		}
	}
	if len(unread)+len(withdrawn) == 0 {
		return nil
	}
	slices.Sort(unread)
	arguments := ""
	if len(withdrawn) == 0 && len(unread) < len(changes) && len(unread) <= pathlist.Max {
		arguments = " -- " + untrusted.Shell(unread...)
	}
	return t.unread(reading, "what it now does to:"+pathlist.Of(slices.Sorted(slices.Values(append(unread, withdrawn...)))), arguments)
}

// checkBranchRead refuses commits that were not shown. The branch ends at head, which may
// add the uncommitted work to the agent's own head.
func (t *Target) checkBranchRead(reading *store.Reading, agentsHead, head string) error {
	if !slices.Equal(reading.Tips, t.run.Result.Tips()) {
		return t.unread(reading, "its commits", " --commits")
	}
	if head == agentsHead {
		return nil
	}
	uncommitted, err := t.store.Changes(cmp.Or(agentsHead, t.store.Format.EmptyTree()), head)
	if err != nil {
		return err
	}
	base, err := t.run.ShownBase(t.ctx)
	if err != nil {
		return err
	}
	paths := git.Paths(uncommitted)
	return t.checkFilesRead(reading, base, func(path string) bool {
		_, found := slices.BinarySearch(paths, path)
		return found
	})
}

func (t *Target) changesByPath(base string) (map[string]git.Change, error) {
	changes, err := t.store.Changes(base, t.run.Result.Tree)
	byPath := make(map[string]git.Change, len(changes))
	for _, c := range changes {
		byPath[c.Path] = c
	}
	return byPath, err
}

// unread returns the refusal. With arguments, qubicle diff shows what is missing.
func (t *Target) unread(reading *store.Reading, what, arguments string) error {
	label := t.run.Label()
	if found, err := store.Find(label); err != nil || found.ID != t.run.ID { // the name has passed to a newer run
		label = t.run.ID
	}
	state := label
	if t.run.Selected != 0 {
		state += fmt.Sprint("@", t.run.Selected)
	}
	if t.run.Folder != string(t.run.Project) {
		state += " --to " + untrusted.Shell(t.run.Folder)
	}
	cause := "the diff that you read of run " + label
	hint := "read qubicle diff " + state + arguments + " to its end, with no pipe, then apply again"
	if reading.Checkpoint != 0 && reading.Checkpoint < t.run.Result.Number {
		cause = "run " + label + " has changed since you read its diff, which"
		hint += fmt.Sprintf("\n      qubicle apply %s@%d takes the run as it was when you read it", label, reading.Checkpoint)
	}
	return failure.WithStatus(failure.Refused, failure.Hint(fmt.Errorf("nothing was applied, because %s did not show %s", cause, what), "%s", hint))
}
