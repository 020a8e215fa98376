package apply

import (
	"path"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// renames maps the old names of files to their new ones, as qubicle show lists them.
type renames map[string]string

func (s *Target) renames(base string, changes []git.Change) (renames, error) {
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
	empty := s.store.Format.EmptyBlob()
	for _, c := range changes {
		if c.OldID == empty { // git pairs any two empty files
			delete(moved, c.Path)
		}
	}
	return moved, err
}

// carriedPermissions gives renamed files the modes that they have now, and a
// folder that is made for one the mode of those that it leaves. What was private
// then stays so.
func (s *Target) carriedPermissions(moved renames) []store.Permission {
	modes := map[string]uint32{}
	for from, to := range moved {
		for ; from != to && from != "." && to != "."; from, to = path.Dir(from), path.Dir(to) {
			old, _ := s.folder.Lstat(from) // what cannot be read has stopped the merge
			if taken, _ := s.folder.Lstat(to); taken.Mode != git.Absent || old.Mode != git.Folder && !old.Mode.Regular() {
				continue
			}
			name, mode := to, old.Stat.Mode&0o777
			if old.Mode == git.Folder {
				name += "/"
			}
			if old.Mode == git.Folder && path.Base(from) != path.Base(to) {
				mode &= s.commonPermissions(path.Dir(from), to)
			}
			if earlier, ok := modes[name]; ok {
				mode &= earlier
			}
			modes[name] = mode
		}
	}
	var carried []store.Permission
	for name, mode := range modes {
		carried = append(carried, store.Permission{Path: exact.String(name), Mode: mode})
	}
	return carried
}

// commonPermissions returns the permissions that dir and the folders above it all give, short
// of those that also hold the path to.
func (s *Target) commonPermissions(dir, to string) uint32 {
	mode := uint32(0o777)
	for name := range fsutil.SelfAndParents(dir) {
		if info, _ := s.folder.Lstat(name); info.Mode == git.Folder && !fsutil.Within(to, name) {
			mode &= info.Stat.Mode | 0o700
		}
	}
	return mode
}
