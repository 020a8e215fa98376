package inplace

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/workspace"
)

// A warning scrolls away, and a planted repository stays. So each leaves a mark
// in the state folder, and later commands do not take it for the user's own.

func mark(gitPath string) string {
	return filepath.Join(xdg.State(), "planted", fmt.Sprintf("%.16x", sha256.Sum256([]byte(gitPath))))
}

// planted reports whether a sandboxed command made the project's repository, or could have.
func planted(project workspace.Project) bool {
	return project.GitDir != "" && (fsutil.Exists(mark(project.Root+"/.git")) || strings.Contains(project.Root+"/", "/"+unscanned+"/"))
}

// checkOwn refuses a planted .git that leads elsewhere, since we would show what it names.
func checkOwn(project workspace.Project) error {
	if planted(project) && !fsutil.Within(fsutil.Real(project.CommonDir()), project.Root) {
		return failure.Hint(fmt.Errorf("a sandboxed command may have made %s, and it leads out of the project", untrusted.Name(project.Root+"/.git")),
			"remove it; or if it is yours, remove %s", mark(project.Root+"/.git"))
	}
	return nil
}
