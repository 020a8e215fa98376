package folders

import (
	"path"
	"strings"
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

// WriteActivate gives the virtualenv at dir in workspace a bin/activate, unless it has one. Its user finds the workspace at root.
func WriteActivate(workspace, root, dir string) error {
	quoted := "'" + strings.ReplaceAll(path.Join(root, dir), "'", `'\''`) + "'"
	return WriteFile(workspace, dir+"/bin/activate", "VIRTUAL_ENV="+quoted+activateScript)
}
