package store

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
)

// Group identifies the runs that one command has started. A later group may have the same name.
type Group struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
}

// explainGroup returns the error for a command that takes one run and has got the name of a group, or else nil.
func explainGroup(name string) error {
	all, _, _ := List("")
	i := slices.IndexFunc(all, func(r *Run) bool { return r.Group.Name == name })
	if name == "" || i < 0 {
		return nil
	}
	return failure.Hint(fmt.Errorf("%s is a group, and this takes one of its runs", name),
		"qubicle list %s ranks them, and qubicle check %[1]s tests them\n      qubicle diff %[1]s-1 shows one, and qubicle diff %[1]s-1 %[1]s-2 compares two", name)
}

// FindSeveral is Find for a name that may also be a group's. It returns a group's runs by their index, each
// before the one that it has resumed. Of several with the name, it takes the newest of the current project.
func FindSeveral(typed string) ([]*Run, error) {
	single, err := Find(typed)
	var members []*Run
	if CheckName(typed) == nil {
		members, _, _ = List("")
		members = slices.DeleteFunc(members, func(r *Run) bool { return r.Group.Name != typed })
	}
	if len(members) == 0 && single == nil {
		return nil, err
	} else if len(members) == 0 {
		return []*Run{single}, err
	}
	cwd, _ := os.Getwd()
	isHere := func(r *Run) bool { return fsutil.Within(fsutil.Real(cwd), string(r.Project)) }
	newest := members[max(0, slices.IndexFunc(members, isHere))]
	group := newest.Group
	if err == nil && single.Name == typed && (isHere(single) && !isHere(newest) || isHere(single) == isHere(newest) && single.Started.After(group.Started)) {
		return []*Run{single}, nil
	}
	members = slices.DeleteFunc(members, func(r *Run) bool { return !r.Group.Started.Equal(group.Started) })
	slices.SortStableFunc(members, func(a, b *Run) int { return cmp.Compare(a.Index, b.Index) })
	return members, nil
}
