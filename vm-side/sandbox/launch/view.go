package launch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/trust"
)

// WorkspaceMounts shows the folder workspace at root and at runproto.Workspace. If root
// cannot be had on this machine, it uses only the second, and returns that as the project.
func (p Plan) WorkspaceMounts(workspace, root string) (mounts []sandbox.Mount, project string) {
	kind := sandbox.Writable
	if p.ReadOnlyWorkspace {
		kind = sandbox.ReadOnly
	}
	view, _, _ := p.WithPrograms(sandbox.View{Project: root}) // Start reports an error
	if !filepath.IsAbs(root) || fsutil.Overlap(root, runproto.Workspace) || fsutil.Within(Home(), root) || !view.CanMountAt(root) {
		return []sandbox.Mount{{Kind: kind, Source: workspace, Target: runproto.Workspace}}, runproto.Workspace
	}
	other := sandbox.Mount{Kind: sandbox.Link, Source: root, Target: runproto.Workspace}
	if p.Container || p.NoSandbox { // whose root is not ours to make
		other.Kind, other.Source = kind, workspace
	}
	return []sandbox.Mount{{Kind: kind, Source: workspace, Target: root}, other}, root
}

func (p Plan) view(target Target, overlays bool) (view sandbox.View, toolchainFiles []runproto.File, err error) {
	view = sandbox.View{Project: target.Project}
	for name, inside := range map[string]string{"tmp": "/tmp", "home": Home()} {
		if target.Scratch == "" {
			view.Add(sandbox.Scratch, "", inside)
			continue
		}
		if err := os.MkdirAll(filepath.Join(target.Scratch, name), 0o700); err != nil {
			return view, nil, err
		}
		view.Add(sandbox.Writable, filepath.Join(target.Scratch, name), inside)
	}
	view.Mounts = append(view.Mounts, target.Mounts...)
	if !overlays {
		err = p.copyBorrowed(filepath.Join(target.Scratch, "home"))
		p.Borrowed = nil
	}
	if err == nil {
		view, toolchainFiles, err = p.WithPrograms(view)
	}
	if err == nil {
		err = checkMountPoints(view)
	}
	if overlays {
		view = view.WithOverlays(target.Scratch, Home())
		view.Redirect = target.Services.HasNetwork()
	}
	return view, toolchainFiles, err
}

// copyBorrowed copies the borrowed folders into the command's home.
func (p Plan) copyBorrowed(home string) error {
	for _, name := range p.Borrowed {
		copied := filepath.Join(home, strings.TrimPrefix(name, "~/"))
		err := checkNoLinks(home, copied)
		if err == nil {
			err = os.MkdirAll(copied, 0o700)
		}
		if err == nil {
			err = folders.CopyAll(fsutil.Real(xdg.Expand(name)), copied)
		}
		if err != nil {
			return fmt.Errorf("cannot borrow %s: %w", untrusted.Name(name), err)
		}
	}
	return nil
}

// checkMountPoints refuses a mount whose path leads through a link in the command's own home
// or workspace. An agent or a setup may have left it there, and bubblewrap would follow it.
func checkMountPoints(view sandbox.View) error {
	for _, m := range view.Mounts {
		for _, outer := range view.Mounts {
			name, inside := strings.CutPrefix(m.Target, outer.Target+"/")
			if !inside || outer.Kind != sandbox.Writable && outer.Kind != sandbox.ReadOnly || outer.Source == outer.Target {
				continue
			}
			point := filepath.Join(outer.Source, name)
			if m.Kind == sandbox.Link && checkNoLinks(outer.Source, filepath.Dir(point)) == nil {
				_ = os.Remove(point) // an earlier sandbox has made the same link, or its mount point
			}
			if err := checkNoLinks(outer.Source, point); err != nil {
				return fmt.Errorf("cannot mount %s: %w", untrusted.Name(m.Target), err)
			}
		}
	}
	return nil
}

// checkNoLinks returns an error if there is a link on the way from dir to path.
func checkNoLinks(dir, path string) error {
	for ; len(path) > len(dir); path = filepath.Dir(path) {
		if _, err := os.Readlink(path); err == nil {
			return failure.Hint(errors.New("a link in the guest leads away from that path"),
				"if a cached setup made the link, run qubicle drop --caches; otherwise take the path out of the profile")
		}
	}
	return nil
}

// WithPrograms adds to view what the command may read of this machine besides the system:
// the profile's read_only, borrowed caches, toolchains, and its own installation. It also
// returns the toolchains' files that are to be copied into the command's home.
func (p Plan) WithPrograms(view sandbox.View) (_ sandbox.View, files []runproto.File, err error) {
	for _, name := range p.ReadOnly {
		if err := p.exposeReadOnly(&view, name); err != nil {
			return view, nil, err
		}
	}
	for _, name := range p.Borrowed {
		view.ExposeAsOverlay(filepath.Join(Home(), strings.TrimPrefix(name, "~/")))
	}
	if p.Image == "" { // an image has its own programs
		paths := view.ExposeToolchains()
		for _, argv := range [][]string{p.Command.Setup, p.Command.Argv, {string(p.Command.AgentProgram)}} {
			if len(argv) > 0 && argv[0] != "" && (filepath.IsAbs(argv[0]) || !strings.Contains(argv[0], "/")) {
				err = errors.Join(err, view.ExposeProgram(argv[0], sandbox.UserPath))
			}
		}
		files = toolchainFiles(view, paths)
	}
	// Whoever can read a lock file can take the lock, and the cache holds other projects.
	for _, secret := range append([]string{fsutil.Real(xdg.State()), fsutil.Real(xdg.Cache())}, p.Secrets...) {
		view.Hide(secret)
	}
	return view, files, err
}

func (p Plan) exposeReadOnly(view *sandbox.View, name string) error {
	path := xdg.Expand(name)
	if _, err := os.Stat(path); err != nil {
		return failure.Hint(fmt.Errorf("read_only: %w", err), "it must exist on the machine that runs the command")
	}
	if fsutil.Within(Home(), fsutil.Real(path)) {
		return failure.Hint(fmt.Errorf("read_only: %s holds the whole home folder", name), "name the folders that are needed")
	}
	if err := trust.CheckLinks(path); err != nil {
		return fmt.Errorf("read_only: %w", err)
	}
	switch {
	case fsutil.Real(path) == view.Project: // the command has its own
	case p.Image != "":
		view.Add(sandbox.ReadOnly, path, path)
	default:
		view.ExposeNamed(path)
	}
	return nil
}
