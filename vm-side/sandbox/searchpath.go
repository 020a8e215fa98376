package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/runproto"
)

const (
	// maxMounts bounds what the programs on PATH may add to a view. More would make every start slow.
	maxMounts = 400
	// fewFiles is how many files of one folder are always shown one by one.
	fewFiles = 16
)

// ExposeSearchPath shows every program on the user's PATH, with all that it needs.
func (v *View) ExposeSearchPath() runproto.FromPath {
	before, found := slices.Clone(v.Mounts), runproto.FromPath{Absent: map[string]string{}, Checkouts: map[string]string{}}
	g := newGathering(v, UserPath)
	g.known = loadNeeds(UserPath)
	defer g.known.save()
	dirs := searchedFolders(v)
	for _, dir := range dirs {
		if resolved := fsutil.Real(dir); !g.addPackage(resolved) && filepath.Base(resolved) == "bin" && !fsutil.Within(fsutil.Real(xdg.Home()), filepath.Dir(resolved)) {
			v.needed = append(v.needed, resolved)
		}
		g.addPackage(dir)
		if v.shows(fsutil.Real(dir)) {
			v.Expose(dir)
		}
	}
	if java := os.Getenv("JAVA_HOME"); filepath.IsAbs(java) { // Maven and Gradle prefer it to PATH
		_ = g.addProgram(java + "/bin/java") // they say that it is missing
	}
	var programs []string
	for _, dir := range dirs {
		for _, path := range candidates(dir) {
			if err := g.addProgram(path); err != nil {
				found.Absent[filepath.Base(path)] = err.Error()
			} else if strings.HasSuffix(linkTarget(path), "/bin/snap") {
				found.Absent[filepath.Base(path)] = failure.Hint(errors.New("it is a snap, and needs snapd"), "install it in another way, or use --image").Error()
			} else if g.results[path] == nil {
				programs = append(programs, path)
			}
		}
	}
	g.showFiles()
	g.linkAll()
	for _, path := range programs {
		if len(v.Mounts) >= maxMounts && (!v.Covers(path) || !v.Covers(fsutil.Real(path))) {
			found.Absent[filepath.Base(path)] = failure.Hint(fmt.Errorf("the programs on PATH need more than %d mounts", maxMounts), "name %s in read_only", untrusted.Name(filepath.Dir(fsutil.Real(path)))).Error()
		}
	}
	for _, m := range v.Mounts {
		if m.Kind != Hidden && !slices.Contains(before, m) {
			found.Shown = append(found.Shown, [2]exact.String{exact.String(m.Source), exact.String(m.Target)})
		}
	}
	for _, pair := range v.checkouts {
		found.Checkouts[pair[0]] = pair[1]
	}
	return found
}

// ExposeFound repeats ExposeSearchPath in a machine that has been shown its result.
func (v *View) ExposeFound(found runproto.FromPath) {
	for _, pair := range found.Shown {
		if source, target := string(pair[0]), string(pair[1]); source == target {
			v.expose(source)
		} else if !v.Covers(target) {
			v.addLink(source, target)
		}
	}
}

// searchedFolders returns the folders of PATH, but for those in which others could put a program or
// a link. Every file looks like a program on a Windows disk, which is such a folder too.
func searchedFolders(v *View) (dirs []string) {
	for _, dir := range filepath.SplitList(UserPath) {
		dir = filepath.Clean(dir)
		info, err := os.Stat(dir)
		if err == nil && filepath.IsAbs(dir) && !v.Covers(dir) && v.inProject(fsutil.Real(dir)) {
			v.link(dir, fsutil.Real(dir))
		}
		if err == nil && filepath.IsAbs(dir) && info.Mode()&unix.S_IWOTH == 0 && !v.inProject(dir) && !v.inProject(fsutil.Real(dir)) && v.checkLinks(dir) == nil && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// candidates returns the entries of dir that may need more than the system. No engine can mount a name that is not UTF-8.
func candidates(dir string) (paths []string) {
	resolved := fsutil.Real(dir)
	if isDistributions(dir) && resolved != dir && slices.Contains(filepath.SplitList(UserPath), resolved) { // as /bin is
		return nil
	}
	entries, _ := os.ReadDir(dir) // what cannot be read is not searched outside either
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if !entry.IsDir() && utf8.ValidString(path) && (!isDistributions(resolved) || entry.Type() == fs.ModeSymlink && leavesDistribution(resolved+"/"+entry.Name())) {
			paths = append(paths, path)
		}
	}
	return paths
}

// leavesDistribution is quicker than resolving the link, which matters for the hundreds in /usr/bin.
func leavesDistribution(path string) bool {
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			return false
		} else if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path = target
		if !isDistributions(path) {
			return true
		}
	}
	return false
}

// showFiles shows the files one by one, or else their folder without their neighbours if that takes fewer mounts.
func (g *gathering) showFiles() {
	inFolder := map[string][]string{}
	for _, file := range g.files {
		inFolder[filepath.Dir(file)] = append(inFolder[filepath.Dir(file)], file)
	}
	for _, file := range g.files {
		dir := filepath.Dir(file)
		if wanted := inFolder[dir]; len(wanted) > fewFiles {
			g.showWithoutNeighbours(dir, wanted)
			delete(inFolder, dir)
		}
		if len(g.Mounts) < maxMounts {
			g.expose(file)
		}
	}
}

func (g *gathering) showWithoutNeighbours(dir string, wanted []string) {
	entries, err := os.ReadDir(dir)
	isDeeper := func(path string) bool { return fsutil.Within(filepath.Dir(path), dir) && filepath.Dir(path) != dir }
	if err != nil || g.Covers(dir) || fsutil.Within(g.Project, dir) || slices.ContainsFunc(g.files, isDeeper) ||
		slices.ContainsFunc(slices.Concat(g.Mounts, g.reached), func(m Mount) bool { return isDeeper(m.Target) }) {
		return
	}
	wanted = slices.Sorted(slices.Values(wanted))
	var neighbours []Mount
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if _, isWanted := slices.BinarySearch(wanted, path); !isWanted && entry.Type() != fs.ModeSymlink && !g.shows(path) {
			neighbours = append(neighbours, Mount{Hidden, path, path})
		}
	}
	if len(neighbours) < min(len(wanted), maxMounts-len(g.Mounts)) && g.expose(dir) {
		g.Mounts = append(g.Mounts, neighbours...)
	}
}
