package review

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git"
)

// A file that a held file calls runs by itself too. Nothing here parses a language: a
// file counts as called if a caller names it, whether or not it exists yet.

// These limits end the search within seconds. Past either, every change is held.
const (
	maxCallerBytes = 32 << 20
	maxLookups     = 500_000
)

// A caller is a file, a task or a git setting, whose text may name files.
type caller struct {
	// path is empty for a setting. Relative names may count from dir.
	path, dir string
	kind      kind
	// origin is the held file or the setting at which the chain of calls starts.
	origin string
}

// A mark says which changes at a path affect a call.
type mark struct {
	path  string
	reach reach
}

type reach int

const (
	anyFile     reach = iota
	asText            // like anyFile, but an agent only reads the file
	aScript           // at the path
	itsScript         // a script directly in that folder
	itsGoSource       // a Go file directly in that folder
	aLink             // in place of that folder, which would redirect a call
)

// calls finds what the callers of one project call. Its paths are absolute.
type calls struct {
	root string
	// origins has the origin of the first caller that led to each mark. The paths are in
	// lower case, because some file systems ignore case.
	origins map[mark]string
	queue   []caller
	// done has the callers that were queued or scanned, without their origins.
	done           map[caller]bool
	tasks          map[string]map[string]string
	real           map[string]string
	bytes, lookups int
}

func newCalls(root string) *calls {
	return &calls{root: root, origins: map[mark]string{}, done: map[caller]bool{}, tasks: map[string]map[string]string{}, real: map[string]string{}}
}

func (c *calls) exhausted() bool { return c.bytes > maxCallerBytes || c.lookups > maxLookups }

// reason returns why it affects a call to give path this mode, or "".
func (c *calls) reason(path string, mode git.Mode) string {
	if c.exhausted() {
		return "your hooks and settings name too many files to tell whether they call it"
	}
	path = strings.ToLower(path)
	origin := cmp.Or(c.origins[mark{path, anyFile}], c.origins[mark{path, asText}])
	if mode == git.Symlink {
		origin = cmp.Or(origin, c.origins[mark{path, aLink}], c.origins[mark{path, itsScript}])
	}
	if mode == git.Symlink || mode == git.Executable || isShellName(path) {
		origin = cmp.Or(origin, c.origins[mark{path, aScript}], c.origins[mark{filepath.Dir(path), itsScript}])
	}
	if strings.HasSuffix(path, ".go") {
		origin = cmp.Or(origin, c.origins[mark{filepath.Dir(path), itsGoSource}])
	}
	if origin == "" || mode == git.Folder {
		return ""
	}
	return origin + " may run or load it"
}

// start makes a caller of a held file, or of the files in a held folder down to depth.
func (c *calls) start(path string, depth int) {
	info, err := os.Stat(path)
	switch {
	case err != nil || strings.HasSuffix(path, ".sample"):
	case !info.IsDir():
		c.enqueue(path, kindOf(path, true), untrusted.Name(strings.TrimPrefix(path, c.root+"/")))
	case depth > 0:
		entries, _ := os.ReadDir(path) // what the user cannot read does not run either
		for _, entry := range entries {
			c.start(filepath.Join(path, entry.Name()), depth-1)
		}
	}
}

// enqueue has a file read once. Installed packages and their lock files are not read,
// because they name much and call little.
func (c *calls) enqueue(path string, kind kind, origin string) {
	next := caller{path: path, dir: filepath.Dir(fsutil.Real(path)), kind: kind}
	if !c.done[next] && !strings.Contains(strings.TrimPrefix(path, c.root), "/node_modules/") && !strings.HasSuffix(path, ".lock") {
		c.done[next], next.origin = true, origin
		c.queue = append(c.queue, next)
	}
}

// follow reads every caller, and those that they call in turn.
func (c *calls) follow() {
	for i := 0; i < len(c.queue) && !c.exhausted(); i++ {
		c.scan(c.queue[i], c.read(c.queue[i].path))
	}
}

// read returns the text of a file, or "" if it is no text or cannot be read.
func (c *calls) read(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer f.Close()
	content := bufio.NewReader(io.LimitReader(f, int64(maxCallerBytes+1-c.bytes)))
	start, _ := content.Peek(content.Size())                                                   // a shorter file is no error
	if firstLine, _, _ := bytes.Cut(start, []byte("\n")); bytes.IndexByte(firstLine, 0) >= 0 { // as a shell decides it
		return ""
	}
	text, _ := io.ReadAll(content)
	c.bytes += len(text)
	return string(text)
}

// scan marks all that text names. A relative name may count from the top of the project,
// from the caller's folder or any between, or from one that a shell script has named before.
func (c *calls) scan(from caller, text string) {
	bases := []string{c.root}
	for dir := from.dir; dir != c.root && (dir == from.dir || fsutil.Within(dir, c.root)) && dir != "/"; dir = filepath.Dir(dir) {
		bases = append(bases, dir)
	}
	text = from.kind.commands(text)
	words := splitWords(text)
	for _, dir := range bases {
		c.scanTasks(from, dir, words)
	}
	for _, name := range from.names(text, words) {
		if absolute := xdg.Expand(name.path); filepath.IsAbs(absolute) {
			c.look(from, absolute, name.reach)
		}
		for _, base := range bases {
			if c.exhausted() {
				return
			}
			folder := c.look(from, base+"/"+name.path, name.reach)
			if folder != "" && from.kind == shellScript && !strings.HasPrefix(name.path, "..") && !slices.Contains(bases, folder) {
				bases = append(bases, folder)
			}
		}
	}
}

// look marks a path that a caller names, and has it read if it is a file. If it is a folder
// in the project, look returns it.
func (c *calls) look(from caller, path string, reach reach) (folder string) {
	c.lookups++
	dir, last := filepath.Split(path)
	if strings.ContainsAny(last, "*$") {
		c.lookInto(from, dir)
		return ""
	}
	path = filepath.Join(c.resolve(dir, from.origin), last)
	info, err := os.Lstat(path)
	if err == nil && info.Mode()&os.ModeSymlink != 0 {
		path = c.resolve(path, from.origin)
		info, err = os.Lstat(path)
	}
	c.mark(path, reach, from.origin)
	if from.kind == shellScript && path != c.root { // it may put the folder on PATH, or run all that is in it
		c.mark(path, itsScript, from.origin)
	}
	switch inProject := fsutil.Within(path, c.root); {
	case err != nil || !inProject && !fsutil.Within(path, xdg.Home()) && !fsutil.Within(path, from.dir):
	case info.IsDir() && inProject:
		return path
	case reach == asText:
		c.enqueue(path, instructions, from.origin)
	case info.Mode().IsRegular() && (reach == anyFile || info.Mode()&0o100 != 0 || isShellName(path)):
		c.enqueue(path, kindOf(path, false), from.origin)
	}
	return ""
}

// lookInto marks the scripts of a folder from which a shell script picks by a pattern or a variable.
func (c *calls) lookInto(from caller, dir string) {
	if from.kind != shellScript {
		return
	}
	dir = c.resolve(dir, from.origin)
	if !strings.HasPrefix(dir, c.root+"/") {
		return
	}
	c.mark(dir, itsScript, from.origin)
	entries, _ := os.ReadDir(dir) // it need not exist
	for _, entry := range entries {
		if !strings.ContainsAny(entry.Name(), "*$") {
			c.look(caller{kind: mentions, dir: dir, origin: from.origin}, filepath.Join(dir, entry.Name()), aScript)
		}
	}
}

// resolve returns the path without links. It marks the links and folders that lead there.
func (c *calls) resolve(path, origin string) string {
	if _, known := c.real[path]; !known {
		c.real[path] = fsutil.Resolve(path, func(step string) {
			c.mark(step, aLink, origin)
			if _, err := os.Readlink(step); err == nil {
				c.mark(step, anyFile, origin)
			}
		})
	}
	return c.real[path]
}

func (c *calls) mark(path string, reach reach, origin string) {
	if m := (mark{strings.ToLower(path), reach}); c.origins[m] == "" {
		c.origins[m] = origin
	}
}
