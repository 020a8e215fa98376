package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/private"
	"qubicle/vm-side/sandbox/trust"
)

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

// ExposeProgram shows the program that name stands for in searchPath, with all that it needs. The
// user has named the program, so it is shown even if it is private.
func (v *View) ExposeProgram(name, searchPath string) error {
	g := newGathering(v, searchPath)
	g.named = true
	err := g.addProgram(LookPath(name, searchPath))
	for _, file := range g.files {
		v.expose(file)
	}
	g.linkAll()
	return err
}

// gathering finds what programs need besides the system: their interpreters, their libraries and
// their packages. It shows no folder merely for holding one of those.
type gathering struct {
	*View
	searchPath string
	named      bool
	known      *knownNeeds

	// results has the paths that have been added, and packages the folders whose installation is known.
	results  map[string]error
	packages map[string]bool
	// files belong to no package, and are yet to be shown. reached has the paths that must lead to another.
	files   []string
	reached []Mount
}

func newGathering(v *View, searchPath string) *gathering {
	return &gathering{View: v, searchPath: searchPath, results: map[string]error{}, packages: map[string]bool{}}
}

// errNoProgram is for a file that only lies among programs.
var errNoProgram = errors.New("it is no program")

// addProgram adds a path that LookPath has returned.
func (g *gathering) addProgram(path string) error {
	if err := g.add(path, false, nil); !errors.Is(err, errNoProgram) {
		return err
	}
	return nil // it fails outside too
}

// add adds a program, or a library with the run path of what has loaded it.
func (g *gathering) add(path string, isLibrary bool, runPath []string) error {
	if _, seen := g.results[path]; !seen && filepath.IsAbs(path) {
		g.results[path] = nil // it may need itself
		g.results[path] = g.addNew(filepath.Clean(path), isLibrary, runPath)
	}
	return g.results[path]
}

func (g *gathering) addNew(path string, isLibrary bool, runPath []string) error {
	inProject := false
	resolved := fsutil.Resolve(path, func(step string) { inProject = inProject || step == g.Project })
	if inProject { // the agent may have written it
		if !g.Covers(path) && g.inProject(resolved) {
			g.reached = append(g.reached, Mount{Link, resolved, path})
		}
		return nil
	}
	var stat unix.Stat_t
	if unix.Stat(resolved, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || !isLibrary && stat.Mode&0o111 == 0 {
		return errNoProgram
	}
	if err := g.checkLinks(path); err != nil {
		return err
	}
	if resolved != path {
		g.reached = append(g.reached, Mount{Link, resolved, path})
	}
	if !g.named && isDistributions(resolved) {
		g.addPackages(path)
		return nil
	}
	n := g.known.of(resolved, &stat)
	if isLibrary && !n.IsELF || !g.named && !n.IsCode && !slices.Contains([]string{"", ".sh"}, filepath.Ext(resolved)) {
		return errNoProgram
	}
	if err := g.addFile(path, resolved, fs.FileMode(stat.Mode).Perm()); err != nil {
		return err
	}
	if !g.named && !inSystem(resolved) && trust.Writable(resolved, g.Project) { // a sandbox may have chosen what it names
		return nil
	}
	return g.addNeeds(n, runPath)
}

// isDistributions reports whether the system's package manager has installed path, and so all that it needs.
func isDistributions(path string) bool {
	return inSystem(path) && !fsutil.Within(path, "/usr/local") && !fsutil.Within(path, "/opt") && !fsutil.Within(path, xdg.Home())
}

func (g *gathering) addFile(path, resolved string, mode fs.FileMode) error {
	isPrivate := failure.Hint(fmt.Errorf("%s is private", untrusted.Name(resolved)), "name it in read_only")
	if g.named {
		g.needed = append(g.needed, resolved)
	} else if private.InSecretFolder(resolved) {
		return isPrivate
	}
	g.addPackages(path)
	dir, name := filepath.Split(resolved)
	switch isPackaged := g.addPackage(filepath.Clean(dir)); {
	case inSystem(resolved) && g.shows(resolved), isPackaged && g.shows(resolved): // HidePrivate judges it
	case !g.named && !slices.Contains(g.View.named, resolved) && private.Own().In(filepath.Clean(dir)).IsPrivate(name, mode):
		if !g.shows(resolved) { // or else HidePrivate finds it
			g.withheld = append(g.withheld, resolved)
		}
		return isPrivate
	case !g.shows(resolved):
		g.files = append(g.files, resolved)
		if checkout := checkoutOf(dir); checkout != "" {
			g.checkouts = append(g.checkouts, [2]string{resolved, checkout})
		}
	}
	return nil
}

// addPackages adds the package of path, and of each link on the way from there, since a
// virtualenv's python is a link to that of another package.
func (g *gathering) addPackages(path string) {
	for i := 0; path != "" && i < maxLinks; path, i = linkTarget(path), i+1 {
		g.addPackage(filepath.Dir(path))
	}
}

// addPackage reports whether dir belongs to a package.
func (g *gathering) addPackage(dir string) bool {
	if isPackaged, seen := g.packages[dir]; seen || isDistributions(dir) {
		return isPackaged
	}
	parts := installation(dir)
	for _, part := range parts {
		resolved := fsutil.Real(part)
		if !g.named && (private.InSecretFolder(resolved) || private.IsFile(resolved)) {
			g.withheld = append(g.withheld, resolved)
			continue
		}
		if !g.shows(resolved) {
			g.installed = append(g.installed, resolved)
		}
		g.Expose(part)
		g.needed = append(g.needed, resolved) // it is private as a whole if it was made under umask 077
		if cache := filepath.Join(resolved, folders.BuildCache); filepath.Base(resolved) == "node_modules" && isFolder(cache) && fsutil.Real(cache) == cache {
			g.Hide(cache)
		}
	}
	g.packages[dir] = len(parts) > 0
	return len(parts) > 0
}

func (g *gathering) addNeeds(n needs, runPath []string) (err error) {
	for _, name := range []string{n.Interpreter, xdg.Expand(n.Wrapped)} {
		if name != "" && !filepath.IsAbs(name) {
			name = LookPath(name, g.searchPath)
		}
		if problem := g.addProgram(name); err == nil { // the rest is still needed
			err = problem
		}
	}
	runPath = slices.Concat(n.RunPath, runPath)
	for _, library := range n.Libraries {
		dirs := slices.Concat(runPath, filepath.SplitList(os.Getenv(libraryPath)))
		if filepath.IsAbs(library) {
			dirs = []string{"/"}
		}
		for _, dir := range dirs {
			if problem := g.add(filepath.Join(dir, library), true, runPath); !errors.Is(problem, errNoProgram) {
				err = cmp.Or(err, problem)
				break
			}
		}
	}
	return err
}

// linkAll follows the showing of the files, since that decides which links the guest has already.
func (g *gathering) linkAll() {
	for _, m := range g.reached {
		if g.Covers(m.Source) && len(g.Mounts) < maxMounts {
			g.link(m.Target, m.Source)
		}
	}
}
