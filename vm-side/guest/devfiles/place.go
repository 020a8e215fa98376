package devfiles

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
)

// placement works out where a dev container expects the project.
type placement struct {
	// name is that of the project's top folder, and wanted is the workspaceFolder.
	name, wanted string
	// top is where a mount puts the project's top. subfolder is set if a mount puts only that at wanted.
	top, subfolder string
}

// mounts takes note of a mount whose source is relative to the project's top, and reports whether it will be as that says.
func (p *placement) mounts(source, target string) bool {
	target = path.Clean(target)
	if source == ".." {
		source, target = ".", path.Join(target, p.name)
	}
	if source == "." && (p.top == "" || fsutil.Within(p.wanted, target)) {
		p.top = target
		return true
	} else if filepath.IsLocal(source) && fsutil.Within(p.wanted, target) {
		p.subfolder = path.Join(source, strings.TrimPrefix(p.wanted, target))
	}
	return false
}

// settle completes the settings. Only the project's top is ever mounted, because the agent could make any other source a link.
func (p *placement) settle(s *runproto.Devcontainer) (notices []string) {
	usual := path.Join("/workspaces", p.name)
	if !devcontainer.CanHoldProject(usual) {
		usual = runproto.Workspace
	}
	if p.subfolder != "" && (p.top == "" || !fsutil.Within(p.wanted, p.top)) {
		if devcontainer.CanHoldProject(p.top) {
			usual = p.top
		}
		s.Folder, s.Subfolder, s.StartsThere = usual, p.subfolder, true
		return []string{fmt.Sprintf("the whole project is at %s, so the dev container's workspaceFolder is %s", usual, path.Join(usual, p.subfolder))}
	}
	if p.top == "" && fsutil.Within(p.wanted, usual) {
		p.top = usual
	}
	s.Folder = cmp.Or(p.top, p.wanted, usual)
	if !devcontainer.CanHoldProject(s.Folder) {
		notices = append(notices, fmt.Sprintf("the project is at %s and not at %s, which the system or Qubicle needs", usual, s.Folder))
		s.Folder = usual
	}
	if p.wanted != "" && fsutil.Within(p.wanted, s.Folder) {
		s.Subfolder, s.StartsThere = strings.TrimPrefix(strings.TrimPrefix(p.wanted, s.Folder), "/"), true
	}
	return notices
}

// readPlacement reads workspaceFolder and workspaceMount.
func readPlacement(t Table, name string) *placement {
	p := &placement{name: name}
	if wanted := path.Clean(t.Text("workspaceFolder")); path.IsAbs(wanted) && wanted != "/" {
		p.wanted = wanted
	}
	mount := types.NewMapping(strings.Split(t.Text("workspaceMount"), ","))
	if source, isProject := strings.CutPrefix(cmp.Or(mount["source"], mount["src"]), runproto.Workspace); isProject {
		p.mounts(path.Clean("."+source), cmp.Or(mount["target"], mount["dst"], mount["destination"]))
	}
	return p
}
