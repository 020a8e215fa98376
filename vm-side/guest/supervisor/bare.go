package supervisor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// A bare guest can mount nothing. So the workspace and the home are where the command
// expects them, the guest's folder has links to them, and helpers use real paths.

func bareFolders() map[string]string {
	return map[string]string{worktree.WorkspaceDir: runproto.Workspace, worktree.HomeDir: launch.Home()}
}

// linkFolders makes those links below dir, if the guest is bare.
func (s *supervisor) linkFolders(dir string) (err error) {
	if !s.Plan.Bare {
		return nil
	}
	if _, err := exec.LookPath("git"); err != nil {
		return failure.Hint(errors.New("the image has no git, which the guest needs when it runs inside the container"), "install git in the image")
	}
	for name, folder := range bareFolders() {
		link := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(folder, 0o755), os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(folder, link))
	}
	if err != nil {
		return fmt.Errorf("cannot make the command's folders: %w", err)
	}
	return nil
}

// emptyFolders removes what a cached setup has left in a bare guest.
func (s *supervisor) emptyFolders() {
	if !s.Plan.Bare {
		return
	}
	for _, folder := range bareFolders() {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			_ = fsutil.RemoveAll(filepath.Join(folder, entry.Name())) // the setup's result has the same files
		}
	}
}

// show adds a mount to a helper's view, and returns the path at which the helper finds source.
func (s *supervisor) show(view *sandbox.View, kind sandbox.Kind, source, target string) string {
	view.Bare = s.Plan.Bare
	if view.Bare {
		return fsutil.Real(source)
	}
	view.Add(kind, source, target)
	return target
}
