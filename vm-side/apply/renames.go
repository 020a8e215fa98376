package apply

import (
	"cmp"
	"maps"
	"path"
	"slices"

	"qubicle/internal/exact"
	"qubicle/vm-side/git"
	"qubicle/vm-side/review"
	"qubicle/vm-side/runs"
)

// renames maps the old names of files to their new ones, as qubicle show lists them.
type renames map[string]string

func (s *Site) renames(base string, changes []git.Change) (renames, error) {
	if !slices.ContainsFunc(changes, func(c git.Change) bool { return c.NewMode == git.Absent }) {
		return nil, nil
	}
	stats, err := review.Stat(s.store, base, s.run.Result.Tree)
	moved := renames{}
	for _, stat := range stats {
		if stat.From != "" {
			moved[string(stat.From)] = string(stat.Path)
		}
	}
	return moved, err
}

// carriedPermissions gives renamed files the modes that they have now, and a
// folder that is made for one the mode of the folder that it leaves. What was
// private then stays so.
func (s *Site) carriedPermissions(moved renames) ([]runs.Permission, error) {
	var carried []runs.Permission
	for _, from := range slices.Sorted(maps.Keys(moved)) {
		for to := moved[from]; from != to && from != "." && to != "."; from, to = path.Dir(from), path.Dir(to) {
			old, err := s.folder.Lstat(from)
			if err != nil {
				return nil, err
			}
			name := to
			if old.Mode == git.Folder {
				name += "/"
			}
			if taken, _ := s.folder.Lstat(to); taken.Mode == git.Absent && (old.Mode == git.Folder || old.Mode.Regular()) {
				carried = append(carried, runs.Permission{Path: exact.String(name), Mode: old.Stat.Mode & 0o777})
			}
		}
	}
	// Where two folders go into one, the later and stricter entry wins.
	slices.SortStableFunc(carried, func(a, b runs.Permission) int { return cmp.Compare(b.Mode, a.Mode) })
	return carried, nil
}
