package worktree

import (
	"errors"

	"qubicle/vm-side/folders"
	"qubicle/vm-side/git/snapshot"
)

// writeActivateScripts gives each borrowed virtualenv a bin/activate, unless it has the user's own.
func (p Preparation) writeActivateScripts(borrowed []string) error {
	workspace, err := snapshot.OpenFolder(p.path(WorkspaceDir))
	if err != nil {
		return err
	}
	defer workspace.Close()
	for _, dir := range borrowed {
		if info, _ := workspace.Lstat(dir + "/pyvenv.cfg"); info.Mode.Regular() {
			err = errors.Join(err, folders.WriteActivate(workspace.Root, string(p.Root), dir))
		}
	}
	return err
}
