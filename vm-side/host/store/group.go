package store

import (
	"cmp"
	"os"
	"slices"
	"time"

	"qubicle/internal/fsutil"
)

// Group identifies the runs that one command has started. A later group may have the same name.
type Group struct {
	Name    string    `json:"name"`
	Started time.Time `json:"started"`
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
