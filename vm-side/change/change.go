// Package change writes changes into a folder in which somebody else is working: all of them or
// none, and never over what was saved in the meantime. Apply and undo use it on the project, and
// sync on the agent's workspace.
package change

import (
	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/snapshot"
)

// Editor changes one folder.
type Editor struct {
	Folder *snapshot.Folder
	// Store has the content of the changes, and takes that of the files which they replace.
	Store   git.Store
	Journal *Journal
	// Save puts the Journal where it outlasts a crash.
	Save func() error
}

// Journal describes a change to the folder that has begun and not ended.
type Journal struct {
	Pending *Transition `json:"pending,omitempty"`
	// Staging is set until Pending is about to touch a file that was there.
	Staging bool `json:"staging,omitempty"`
	// Swapping is Pending, or its rollback, once every new file is staged. From then
	// on a temporary name may hold a file that was there.
	Swapping *Transition `json:"swapping,omitempty"`
}

// Transition is a change to the folder, as two trees of only the paths concerned.
type Transition struct {
	Before string `json:"before"`
	After  string `json:"after"`
	// Permissions has what a tree cannot hold of the state before.
	Permissions []Permission `json:"permissions,omitempty"`
}

// Permission is the mode of a file, or of a folder if the path ends in a slash.
type Permission struct {
	Path exact.String `json:"path"`
	Mode uint32       `json:"mode"`
}

// Write makes the change m, and gives the paths in restore those modes. The Journal stays pending. The
// caller either clears it, or calls RollBack, which it must after an error.
func (e Editor) Write(m *Merged, restore []Permission) (err error) {
	m.Permissions, err = e.permissions(m.Moves)
	if err != nil {
		return err
	}
	*e.Journal = Journal{Pending: &m.Transition, Staging: true}
	if err := e.Save(); err != nil {
		*e.Journal = Journal{}
		return err
	}
	return e.write(m, restore)
}

// permissions returns the current modes of the files and folders whose modes the moves
// would lose, so that an undo can restore them.
func (e Editor) permissions(moves []git.Change) ([]Permission, error) {
	var noted []Permission
	seen := map[string]bool{}
	for _, c := range moves {
		const setID = 0o6000 // which a file loses when it is written
		if info, _ := e.Folder.Lstat(c.Path); c.OldMode == c.NewMode && info.Stat.Mode&setID == 0 {
			continue
		}
		for name := range fsutil.SelfAndParents(c.Path) {
			if seen[name] {
				break
			}
			seen[name] = true
			info, err := e.Folder.Lstat(name)
			if err != nil {
				return nil, err
			}
			if info.Mode == git.Folder {
				name += "/"
			} else if !info.Mode.Regular() {
				continue
			}
			noted = append(noted, Permission{Path: exact.String(name), Mode: info.Stat.Mode & 0o7777})
		}
	}
	return noted, nil
}

// same reports whether two entries are equal. It ignores the IDs of absent entries.
func same(a, b git.Entry) bool { return a.Mode == b.Mode && (a.Mode == git.Absent || a.ID == b.ID) }
