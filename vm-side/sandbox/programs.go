package sandbox

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/sandbox/trust"
)

// installParts are the folders that an installation keeps beside its bin. The
// rest of its prefix, etc above all, may hold credentials.
var installParts = []string{"bin", "lib", "lib64", "libexec", "include"}

// morePartsByMark has what else an installation needs, by a path that only it has.
var morePartsByMark = map[string][]string{
	"pkg/tool":    {"."},                        // Go
	"lib/modules": {"conf", "jmods", "release"}, // a JDK
	"bin/m2.conf": {"boot", "conf/logging"},     // Maven
}

// LookPath returns the first program with this name in searchPath, or "". The
// result is relative if the name or the folder is.
func LookPath(name, searchPath string) string {
	candidates := []string{name}
	if !strings.Contains(name, "/") {
		candidates = nil
		for _, dir := range filepath.SplitList(searchPath) {
			candidates = append(candidates, strings.TrimSuffix(filepath.Clean(dir), "/")+"/"+name) // an empty dir becomes "."
		}
	}
	for _, candidate := range candidates {
		if _, err := exec.LookPath(candidate); err == nil {
			return candidate
		}
	}
	return ""
}

// ExposeProgram shows the program that name stands for in searchPath, with its
// installation and its interpreter's. It shows no folder merely for holding it. The user has
// named the program, so it is shown even if it is private.
func (v *View) ExposeProgram(name, searchPath string) error {
	programs, err := v.exposeProgram(name, searchPath)
	v.needed = append(v.needed, programs...)
	return err
}

// exposeProgram returns the real paths of the program and of its interpreters.
func (v *View) exposeProgram(name, searchPath string) (programs []string, err error) {
	for range 4 { // a script, its interpreter, and a shim or two between
		program := LookPath(name, searchPath)
		if !filepath.IsAbs(program) {
			break
		}
		inProject := false
		resolved := fsutil.Resolve(program, func(step string) { inProject = inProject || step == v.Project })
		if inProject { // the agent may have written it
			if !v.Covers(program) && v.inProject(resolved) {
				v.Add(Link, resolved, program)
			}
			break
		}
		if err := v.checkLinks(program); err != nil {
			return nil, err
		}
		if !inSystem(resolved) {
			for _, part := range installation(resolved) {
				if fsutil.Real(part) == part || filepath.Base(part) == "lib64" && filepath.Dir(fsutil.Real(part)) == filepath.Dir(part) {
					v.Expose(part) // and no link to some other place
				}
			}
		}
		v.Expose(program)
		programs, name = append(programs, resolved), interpreter(resolved)
		if name == "" {
			break
		}
	}
	v.programs = append(v.programs, programs...)
	return programs, nil
}

// checkLinks refuses a link that a sandbox could have made, unless its target is
// in view anyway. A virtualenv's python is such a link.
func (v *View) checkLinks(path string) error {
	if v.shows(fsutil.Real(path)) {
		return nil
	}
	return trust.CheckLinks(path)
}

func installation(program string) []string {
	if before, _, ok := strings.Cut(program, "/node_modules/"); ok {
		return []string{before + "/node_modules"}
	}
	prefix := filepath.Dir(filepath.Dir(program))
	home := fsutil.Real(xdg.Home())
	if filepath.Base(filepath.Dir(program)) != "bin" || fsutil.Within(home, prefix) {
		return nil
	}
	parts := []string{prefix + "/pyvenv.cfg", prefix + "/share/" + filepath.Base(program), prefix + "/share/git-core"}
	names := installParts
	for mark, more := range morePartsByMark {
		if fsutil.Exists(filepath.Join(prefix, mark)) {
			names = slices.Concat(more, names)
		}
	}
	for _, name := range names {
		parts = append(parts, filepath.Join(prefix, name))
	}
	return parts
}

// interpreter returns the program that a script's first line names.
func interpreter(script string) string {
	f, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer f.Close()
	start := make([]byte, 256)
	n, _ := f.Read(start)
	line, _, _ := bytes.Cut(start[:n], []byte("\n"))
	rest, isScript := strings.CutPrefix(string(line), "#!")
	for _, word := range strings.Fields(rest) {
		if isScript && filepath.Base(word) != "env" && word[0] != '-' && !strings.Contains(word, "=") {
			return word
		}
	}
	return ""
}

// Expose shows path read-only, if it exists, under its own name and its real one.
// It follows no link that a sandbox could have made.
func (v *View) Expose(path string) {
	if !fsutil.Exists(path) || v.inProject(path) || v.checkLinks(path) != nil {
		return
	}
	resolved := fsutil.Real(path)
	if v.expose(resolved) && resolved != path && !v.shows(path) {
		v.Mounts = slices.DeleteFunc(v.Mounts, func(m Mount) bool { return m.Kind == Link && fsutil.Within(m.Target, path) }) // this one leads to them
		v.Add(Link, resolved, path)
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
