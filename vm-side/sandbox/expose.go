package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox/trust"
)

// Expose shows path read-only, if it exists, under its own name and its real one.
// It follows no link that a sandbox could have made.
func (v *View) Expose(path string) {
	if !fsutil.Exists(path) || v.inProject(path) || v.checkLinks(path) != nil {
		return
	}
	if resolved := fsutil.Real(path); v.expose(resolved) {
		v.link(path, resolved)
	}
}

// link makes path lead to resolved. The guest can follow the links that it is shown, so the new
// one goes where those end.
func (v *View) link(path, resolved string) {
	for range maxLinks {
		if name, inHome := strings.CutPrefix(path, xdg.Home()+"/"); inHome { // which LinkHome leads to
			path = filepath.Join(fsutil.Real(xdg.Home()), name)
		}
		if path == resolved || slices.ContainsFunc(v.Mounts, func(m Mount) bool { return m.Kind == Link && fsutil.Within(path, m.Target) }) {
			return
		}
		first, target := topmostLink(path)
		if first == "" || !v.shows(first) {
			v.addLink(resolved, path)
			return
		}
		path = filepath.Join(target, strings.TrimPrefix(path, first))
	}
}

// maxLinks is how many links the kernel follows.
const maxLinks = 40

// topmostLink returns the topmost link in path, and the absolute path that it names.
func topmostLink(path string) (link, target string) {
	for _, step := range slices.Backward(slices.Collect(fsutil.SelfAndParents(path))) {
		if target := linkTarget(step); target != "" {
			return step, target
		}
	}
	return "", ""
}

// linkTarget returns the absolute path that a link names, or "" for any other file.
func linkTarget(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return ""
	} else if filepath.IsAbs(target) {
		return filepath.Clean(target)
	}
	return filepath.Join(fsutil.Real(filepath.Dir(path)), target)
}

func (v *View) addLink(source, path string) {
	v.Mounts = slices.DeleteFunc(v.Mounts, func(m Mount) bool { return m.Kind == Link && fsutil.Within(m.Target, path) }) // this one leads to them
	v.Add(Link, source, path)
}

// LinkHome lets the guest reach its home folder by the path in $HOME, if that is not the real one.
// Nothing can be exposed afterwards.
func (v *View) LinkHome() {
	home := xdg.Home()
	if resolved := fsutil.Real(home); resolved != home && !inSystem(home) && !slices.ContainsFunc(v.Mounts, func(m Mount) bool { return fsutil.Within(m.Target, home) }) {
		v.Add(Link, resolved, home)
	}
}

// ExposeNamed is Expose for a path that the user has named. It may lie in the project, and
// may be private.
func (v *View) ExposeNamed(path string) {
	project := v.Project
	v.Project, v.named = "", append(v.named, fsutil.Real(path))
	v.Expose(path)
	v.Project = project
}

// MountNamed is ExposeNamed for an image, which has none of this machine's links.
func (v *View) MountNamed(path string) {
	v.named = append(v.named, fsutil.Real(path))
	v.Add(ReadOnly, path, path)
}

// expose refuses a folder that holds the whole home, and so does not show it
// for a link that happens to lead there.
func (v *View) expose(resolved string) bool {
	if _, err := os.Stat(resolved); err != nil || fsutil.Within(fsutil.Real(xdg.Home()), resolved) {
		return false
	}
	if !v.Covers(resolved) {
		v.Mounts = slices.DeleteFunc(v.Mounts, func(m Mount) bool { // links cannot be made in a read-only folder
			return m.Kind == Link && fsutil.Within(m.Target, resolved)
		})
		v.Add(ReadOnly, resolved, resolved)
	}
	return true
}

// inProject reports whether the sandbox has its own file at path.
func (v *View) inProject(path string) bool { return v.Project != "" && fsutil.Within(path, v.Project) }

// Covers reports whether path is in the project, or in a folder of this machine that the view shows.
func (v *View) Covers(path string) bool { return v.inProject(path) || v.shows(path) }

// CanMountAt reports whether a folder can be mounted at path without covering the system,
// and without a new mount point in a read-only folder.
func (v *View) CanMountAt(path string) bool {
	for _, dir := range slices.Concat(system, []string{"/dev/shm", "/run", "/tmp", "/var/tmp"}) {
		if fsutil.Within(dir, path) {
			return false
		}
	}
	for _, dir := range []string{"/proc", "/sys", "/dev", filepath.Dir(Guest)} {
		if fsutil.Within(path, dir) && !fsutil.Within(path, "/dev/shm") {
			return false
		}
	}
	return !v.shows(path) || fsutil.Real(path) == path && isFolder(path)
}

// shows reports whether the view already has the host's path at path.
func (v *View) shows(path string) bool {
	return inSystem(path) && !fsutil.Within(path, xdg.Home()) || slices.ContainsFunc(v.Mounts, func(m Mount) bool {
		return (m.Source == m.Target && m.Kind != Hidden || m.Kind == Link) && fsutil.Within(path, m.Target)
	})
}

// Hide masks a file if the view would show it.
func (v *View) Hide(path string) {
	hides := func(m Mount) bool { return m.Kind == Hidden && fsutil.Within(path, m.Target) }
	// A copy of the project covers the real one, and all that lies in it.
	copied := v.inProject(path) && !slices.ContainsFunc(v.named, func(dir string) bool { return v.inProject(dir) && fsutil.Within(path, dir) })
	if !copied && v.shows(path) && fsutil.Exists(path) && !slices.ContainsFunc(SystemMounts(), hides) {
		v.Add(Hidden, path, path)
	}
}

// checkLinks refuses a link that a sandbox could have made, unless its target is
// in view anyway. A virtualenv's python is such a link.
func (v *View) checkLinks(path string) error {
	if v.shows(fsutil.Real(path)) {
		return nil
	}
	return trust.CheckLinks(path)
}
