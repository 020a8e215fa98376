package apply

import (
	"path"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/change"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
)

// renames maps the old names of files to their new ones, as qubicle show lists them.
type renames map[string]string

// otherSides maps each name of a renamed file to its other name.
func (r renames) otherSides() map[string]string {
	both := map[string]string{}
	for from, to := range r {
		both[from], both[to] = to, from
	}
	return both
}

// countIn counts the renames of which changes has both sides.
func (r renames) countIn(changes []git.Change) (count int) {
	paths := git.Paths(changes)
	for from, to := range r {
		_, hasOld := slices.BinarySearch(paths, from)
		if _, hasNew := slices.BinarySearch(paths, to); hasOld && hasNew {
			count++
		}
	}
	return count
}

func (t *Target) renames(base string, changes []git.Change) (renames, error) {
	if !slices.ContainsFunc(changes, func(c git.Change) bool { return c.NewMode == git.Absent }) {
		return nil, nil
	}
	stats, err := review.Stat(t.store, base, t.run.Result.Tree)
	moved := renames{}
	for _, stat := range stats {
		if stat.From != "" {
			moved[string(stat.From)] = string(stat.Path)
		}
	}
	empty := t.store.Format.EmptyBlob()
	for _, c := range changes {
		if c.OldID == empty { // git pairs any two empty files
			delete(moved, c.Path)
		}
	}
	return moved, err
}

// carriedPermissions returns the modes for the new names of renamed files, so that a
// private file stays private. Each file keeps its current mode. A folder that is created
// for it gets the mode of the folders that the file came from.
func (t *Target) carriedPermissions(moved renames) []change.Permission {
	modes := map[string]uint32{}
	for from, to := range moved {
		for ; from != to && from != "." && to != "."; from, to = path.Dir(from), path.Dir(to) {
			old, _ := t.folder.Lstat(from) // what cannot be read has stopped the merge
			if taken, _ := t.folder.Lstat(to); taken.Mode != git.Absent || old.Mode != git.Folder && !old.Mode.Regular() {
				continue
			}
			name, mode := to, old.Stat.Mode&0o777
			if old.Mode == git.Folder {
				name += "/"
			}
			if old.Mode == git.Folder && path.Base(from) != path.Base(to) {
				mode &= t.commonPermissions(path.Dir(from), to)
			}
			if earlier, ok := modes[name]; ok {
				mode &= earlier
			}
			modes[name] = mode
		}
	}
	var carried []change.Permission
	for name, mode := range modes {
		carried = append(carried, change.Permission{Path: exact.String(name), Mode: mode})
	}
	return carried
}

// commonPermissions returns the permission bits that dir and all its parents share. It
// skips the folders that also contain the path to.
func (t *Target) commonPermissions(dir, to string) uint32 {
	mode := uint32(0o777)
	for name := range fsutil.SelfAndParents(dir) {
		if info, _ := t.folder.Lstat(name); info.Mode == git.Folder && !fsutil.Within(to, name) {
			mode &= info.Stat.Mode | 0o700
		}
	}
	return mode
}
