package launch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/private"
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
	if p.Bare { // where workspace is a link to that folder
		return []sandbox.Mount{{Kind: kind, Source: runproto.Workspace, Target: runproto.Workspace}}, runproto.Workspace
	}
	p.FromPath = &runproto.FromPath{}                         // which could not be in the way
	view, _, _ := p.WithPrograms(sandbox.View{Project: root}) // Start reports an error
	mounts, project = p.usualMounts(view, kind, workspace, root)
	if p.Devcontainer == nil || p.Devcontainer.Folder == "" {
		return mounts, project
	}
	folder := p.Devcontainer.Folder
	if !slices.ContainsFunc(mounts, func(m sandbox.Mount) bool { return m.Target == folder }) {
		if fsutil.Within(Home(), folder) || slices.ContainsFunc(slices.Concat(mounts, view.Mounts), func(m sandbox.Mount) bool { return fsutil.Overlap(m.Target, folder) }) {
			return mounts, project
		}
		mounts = append(mounts, sandbox.Mount{Kind: kind, Source: workspace, Target: folder})
	}
	return mounts, project
}

func (p Plan) usualMounts(view sandbox.View, kind sandbox.Kind, workspace, root string) (mounts []sandbox.Mount, project string) {
	if !filepath.IsAbs(root) || fsutil.Overlap(root, runproto.Workspace) || fsutil.Within(Home(), root) || !view.CanMountAt(root) {
		return []sandbox.Mount{{Kind: kind, Source: workspace, Target: runproto.Workspace}}, runproto.Workspace
	}
	other := sandbox.Mount{Kind: sandbox.Link, Source: root, Target: runproto.Workspace}
	if p.Container || p.NoSandbox { // whose root is not ours to make
		other.Kind, other.Source = kind, workspace
	}
	return []sandbox.Mount{{Kind: kind, Source: workspace, Target: root}, other}, root
}

// MountPoints returns the paths that depend on this machine, of those at which an image gets a mount.
func (p Plan) MountPoints(root string) []string {
	view, _, _ := p.WithPrograms(sandbox.View{Project: root}) // Start reports an error
	points := []string{Home(), root}
	if p.Devcontainer != nil {
		points = append(points, p.Devcontainer.Folder)
	}
	for _, m := range view.Mounts {
		points = append(points, m.Target)
	}
	for _, name := range p.ReadOnly { // one in the project is mounted if the project cannot have its own path
		points = append(points, xdg.Expand(name))
	}
	return points
}

// surroundings are the part of a view that depends only on this machine's own files.
type surroundings struct {
	// open is the view before its private files were hidden.
	open, view sandbox.View
	found      Programs
	hidden     []string
}

// LookAround begins to find what the command may see of this machine, for a target whose workspace is still being written.
func (p Plan) LookAround(target *Target) {
	if t := *target; !p.Bare && !p.NoSandbox {
		around := sync.OnceValues(func() (surroundings, error) { return p.surroundings(t) })
		go func() { _, _ = around() }() // it keeps its result
		target.around = around
	}
}

func (p Plan) surroundings(target Target) (s surroundings, err error) {
	s.view = sandbox.View{Project: target.Project}
	for name, inside := range map[string]string{"tmp": "/tmp", "home": Home()} {
		if target.Scratch == "" {
			s.view.Add(sandbox.Scratch, "", inside)
		} else {
			s.view.Add(sandbox.Writable, filepath.Join(target.Scratch, name), inside)
		}
	}
	s.view.Mounts = append(s.view.Mounts, target.Mounts...)
	own := slices.Clone(s.view.Mounts)
	s.view, s.found, err = p.WithPrograms(s.view)
	if err != nil {
		return s, err
	}
	if p.Image == "" && (p.Container || !p.NoSandbox) {
		s.view.LinkHome()
	}
	s.open.Mounts = slices.Clone(s.view.Mounts)
	if p.Search != runproto.SearchNothing {
		s.hidden = s.view.HidePrivate(own, p.Search == runproto.SearchAll && p.Image == "")
	}
	return s, nil
}

func (p Plan) view(target Target, capable bool) (view sandbox.View, found Programs, err error) {
	if p.Bare { // the caller has chosen what the guest sees
		view = sandbox.View{Project: target.Project, Bare: true}
		view.Add(sandbox.Writable, "/tmp", "/tmp")
		view.Add(sandbox.Writable, Home(), Home())
		view.Mounts = append(view.Mounts, target.Mounts...)
		return view, found, nil
	}
	if target.Scratch != "" {
		if err := errors.Join(os.MkdirAll(target.Scratch+"/tmp", 0o700), os.MkdirAll(target.Scratch+"/home", 0o700)); err != nil {
			return view, found, err
		}
	}
	// What root's other users wrote under an overlay could not be given back to the user.
	overlays := capable && !p.NoSandbox
	var hidden []string
	if !overlays {
		hidden, err = p.copyBorrowed(filepath.Join(target.Scratch, "home"))
		p.Borrowed, target.around = nil, nil
	}
	if err == nil && p.NoSandbox { // apt, for one, works there as another user
		err = os.Chmod(filepath.Join(target.Scratch, "tmp"), os.ModeSticky|0o777)
	}
	var around surroundings
	if err == nil && target.around != nil {
		around, err = target.around()
	} else if err == nil {
		around, err = p.surroundings(target)
	}
	if err == nil && slices.ContainsFunc(around.view.Mounts, target.holds) {
		err = target.Ready()
	}
	if err == nil {
		err = checkMountPoints(around.open)
	}
	if err != nil {
		return view, found, err
	}
	view, found = around.view, around.found
	private.Report(target.Say, append(hidden, around.hidden...), "read_only")
	if overlays {
		view = view.WithOverlays(target.Scratch, Home())
	}
	if target.Stack != nil {
		view.AddStack(target.Stack)
	}
	if target.Layered != nil {
		if err := view.AddLayered(*target.Layered); err != nil {
			return view, found, err
		}
	}
	if p.Docker { // dockerd would otherwise use a containerd that the machine has started
		view.Add(sandbox.Scratch, "", "/run/containerd")
	}
	_, isListed := ownAccount()
	view.MountsAccount = capable && (p.Container || !isListed && !p.NoSandbox)
	view.Redirect = capable && target.Services.HasNetwork()
	return view, found, view.CheckHidden()
}

// holds reports whether a mount lies inside the workspace.
func (t Target) holds(m sandbox.Mount) bool {
	return slices.ContainsFunc(t.Mounts, func(own sandbox.Mount) bool { return strings.HasPrefix(m.Target, own.Target+"/") })
}

// copyBorrowed copies the borrowed folders into the command's home, and returns the private paths in them.
func (p Plan) copyBorrowed(home string) (leftOut []string, err error) {
	for _, name := range p.Borrowed {
		copied := filepath.Join(home, strings.TrimPrefix(name, "~/"))
		err := checkNoLinks(home, copied)
		if err == nil {
			err = os.MkdirAll(copied, 0o700)
		}
		var paths []string
		if err == nil {
			paths, err = folders.CopyPublic(fsutil.Real(xdg.Expand(name)), copied)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot borrow %s: %w", untrusted.Name(name), err)
		}
		leftOut = append(leftOut, paths...)
	}
	return leftOut, nil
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

// Programs is what a command needs besides mounts, in order to use this machine's programs.
type Programs struct {
	// Files are the toolchains' files that are to be copied into the command's home.
	Files    []runproto.File
	Brought  *runproto.Brought
	FromPath runproto.FromPath
}

// WithPrograms adds to view what the command may read of this machine besides the system:
// the profile's read_only, borrowed caches, toolchains, and its own installation.
// The view's HidePrivate must follow before a command gets it.
func (p Plan) WithPrograms(view sandbox.View) (_ sandbox.View, found Programs, err error) {
	for _, name := range p.ReadOnly {
		if err := p.exposeReadOnly(&view, name); err != nil {
			return view, found, err
		}
	}
	for _, name := range p.Borrowed {
		view.ExposeAsOverlay(filepath.Join(Home(), strings.TrimPrefix(name, "~/")))
	}
	if p.Image == "" && !p.NoToolchains { // an image has its own programs
		paths := view.ExposeToolchains()
		for _, argv := range [][]string{p.Command.Setup, p.Command.Argv, {string(p.Command.AgentProgram)}} {
			if len(argv) > 0 && argv[0] != "" && (filepath.IsAbs(argv[0]) || !strings.Contains(argv[0], "/")) {
				err = errors.Join(err, view.ExposeProgram(argv[0], sandbox.UserPath))
			}
		}
		view.ExposeLocales()
		if p.FromPath == nil {
			found.FromPath = view.ExposeSearchPath()
		} else {
			found.FromPath = *p.FromPath
			view.ExposeFound(found.FromPath)
		}
		found.Files = toolchainFiles(view, paths)
	} else if p.Command.AgentProgram != "" {
		found.Brought, err = view.Bring(string(p.Command.AgentProgram))
	}
	// Whoever can read a lock file can take the lock, and the cache holds other projects.
	for _, secret := range append([]string{fsutil.Real(xdg.State()), fsutil.Real(xdg.Cache())}, p.Secrets...) {
		view.Hide(secret)
	}
	return view, found, err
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
		view.MountNamed(path)
	default:
		view.ExposeNamed(path)
	}
	return nil
}
