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

// toolchains are the parts of the home folder that version and package managers
// install programs in. Each is named as narrowly as works, because credentials
// live next door: ~/.cargo/bin and never ~/.cargo.
var toolchains = []string{
	".local/bin", ".local/lib", "bin",
	".nvm/versions", ".nvm/alias", ".nvm/nvm.sh", ".volta/bin", ".volta/tools", ".bun/bin", ".bun/install/global", ".deno/bin",
	".local/share/fnm/node-versions", ".npm-global/bin", ".npm-global/lib",
	".pyenv/bin", ".pyenv/libexec", ".pyenv/shims", ".pyenv/versions", ".pyenv/version", ".pyenv/pyenv.d", ".pyenv/plugins",
	".local/pipx/venvs", ".local/share/pipx/venvs", ".local/share/uv/python", ".local/share/uv/tools",
	".rustup/toolchains", ".rustup/settings.toml", ".cargo/bin",
	"go/bin", "sdk",
	".rbenv/bin", ".rbenv/libexec", ".rbenv/shims", ".rbenv/versions", ".rbenv/version",
	".asdf/bin", ".asdf/lib", ".asdf/shims", ".asdf/installs", ".asdf/plugins", ".tool-versions",
	".local/share/mise/installs", ".local/share/mise/shims", ".sdkman/candidates",
}

// installParts are the folders that an installation keeps beside its bin. The
// rest of its prefix, etc above all, may hold credentials.
var installParts = []string{"bin", "lib", "lib64", "libexec", "include"}

// ExposeToolchains shows the toolchains of the home folder, read-only and in
// their usual places.
func (v *View) ExposeToolchains() {
	home := xdg.Home()
	for _, name := range toolchains {
		v.Expose(filepath.Join(home, name))
	}
	// Go unpacked by hand, in a place of the user's choice.
	if program := LookPath("go", UserPath); filepath.IsAbs(program) && trust.CheckLinks(program) == nil {
		if root := filepath.Dir(filepath.Dir(fsutil.Real(program))); fsutil.Exists(root + "/pkg/tool") {
			v.expose(root)
		}
	}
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
// installation and its interpreter's. It shows no folder merely for holding it.
func (v *View) ExposeProgram(name, searchPath string) error {
	for range 4 { // a script, its interpreter, and a shim or two between
		program := LookPath(name, searchPath)
		if !filepath.IsAbs(program) {
			return nil
		}
		resolved := fsutil.Real(program)
		if slices.ContainsFunc(v.Mounts, func(m Mount) bool { return m.Kind == Writable && fsutil.Within(program, m.Source) }) {
			return nil // the agent may have written it
		}
		if err := v.checkLinks(program); err != nil {
			return err
		}
		if !inSystem(resolved) {
			for _, part := range installation(resolved) {
				if fsutil.Real(part) == part || filepath.Base(part) == "lib64" && filepath.Dir(fsutil.Real(part)) == filepath.Dir(part) {
					v.Expose(part) // and no link to some other place
				}
			}
		}
		v.Expose(program)
		name = interpreter(resolved)
		if name == "" {
			break
		}
	}
	return nil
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
	for _, name := range installParts {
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
	if !fsutil.Exists(path) || v.checkLinks(path) != nil {
		return
	}
	resolved := fsutil.Real(path)
	if v.expose(resolved) && resolved != path && !v.shows(path) {
		v.Add(Link, resolved, path)
	}
}

// expose refuses a folder that holds the whole home, and so does not show it
// for a link that happens to lead there.
func (v *View) expose(resolved string) bool {
	if _, err := os.Stat(resolved); err != nil || fsutil.Within(fsutil.Real(xdg.Home()), resolved) {
		return false
	}
	if !v.shows(resolved) {
		v.Mounts = slices.DeleteFunc(v.Mounts, func(m Mount) bool { // links cannot be made in a read-only folder
			return m.Kind == Link && fsutil.Within(m.Target, resolved)
		})
		v.Add(ReadOnly, resolved, resolved)
	}
	return true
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
	if v.shows(path) && fsutil.Exists(path) && !slices.ContainsFunc(SystemMounts(), hides) {
		v.Add(Hidden, path, path)
	}
}
