package snapshot

import (
	"path"

	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
)

// Obstacles returns the new paths that cannot be created. Either a parent of the path is
// not a folder, or the path already holds files that the moves do not remove.
func (f *Folder) Obstacles(moves []git.Change) ([]string, error) {
	leaving := map[string]bool{}
	for _, c := range moves {
		leaving[c.Path] = c.NewMode == git.Absent
	}
	var blocked []string
	for _, c := range moves {
		if c.OldMode != git.Absent {
			continue
		}
		free, err := f.becomesFree(c.Path, leaving)
		if err != nil {
			return nil, err
		}
		for dir := range fsutil.Parents(c.Path) {
			info, err := f.Lstat(dir)
			if err != nil {
				return nil, err
			}
			free = free && (info.Mode == git.Folder || info.Mode == git.Absent || leaving[dir])
		}
		if !free {
			blocked = append(blocked, c.Path)
		}
	}
	return blocked, nil
}

// becomesFree reports whether no file will be left at or below name.
func (f *Folder) becomesFree(name string, leaving map[string]bool) (bool, error) {
	info, err := f.Lstat(name)
	if err != nil || info.Mode != git.Folder {
		return info.Mode == git.Absent || leaving[name], err
	}
	children, err := f.Names(name)
	for _, child := range children {
		if ok, err := f.becomesFree(path.Join(name, child), leaving); !ok {
			return false, err
		}
	}
	return err == nil, err
}
