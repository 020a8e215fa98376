package worktree

import (
	"path"
	"strings"

	"qubicle/vm-side/folders"
	"qubicle/vm-side/git/snapshot"
)

// activateScript follows a line that sets VIRTUAL_ENV.
const activateScript = `
# Qubicle wrote this script. The original may set passwords, so it stays outside.
_OLD_VIRTUAL_PATH=$PATH
export VIRTUAL_ENV PATH="$VIRTUAL_ENV/bin:$PATH"
deactivate() {
	PATH=$_OLD_VIRTUAL_PATH
	unset VIRTUAL_ENV _OLD_VIRTUAL_PATH
	unset -f deactivate
}
`

// writeActivateScripts gives each borrowed virtualenv a bin/activate, unless it has the user's own.
func (p Preparation) writeActivateScripts(borrowed []string) error {
	workspace, err := snapshot.OpenFolder(p.path(WorkspaceDir))
	if err != nil {
		return err
	}
	defer workspace.Close()
	for _, dir := range borrowed {
		if info, err := workspace.Lstat(dir + "/pyvenv.cfg"); err != nil || !info.Mode.Regular() {
			continue
		}
		quoted := "'" + strings.ReplaceAll(path.Join(string(p.Root), dir), "'", `'\''`) + "'"
		if err := folders.WriteFile(workspace.Root, dir+"/bin/activate", "VIRTUAL_ENV="+quoted+activateScript); err != nil {
			return err
		}
	}
	return nil
}
