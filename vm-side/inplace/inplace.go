// Package inplace runs one command on the project itself, in layer 2. What would
// act on the trusted side is mounted read-only if it exists. What does not exist
// cannot be masked without leaving a file, so new ones are reported afterwards:
// this is detection, and a run is prevention.
package inplace

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/review"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/workspace"
)

// unscanned holds packages, which ship editor settings by the hundred and must stay removable.
const unscanned = "node_modules"

// Guard knows the held paths that a project had before the command.
type Guard struct {
	project workspace.Project
	wired   review.Wiring
	before  map[string]held
}

type held struct {
	reason string
	kind   fs.FileMode
	target string // of a link
}

// NewGuard looks the project over.
func NewGuard(ctx context.Context, project workspace.Project) (*Guard, error) {
	if err := checkOwn(project); err != nil {
		return nil, err
	}
	wired, err := review.Wired(ctx, project, project.Root)
	if err != nil {
		return nil, err
	}
	g := &Guard{project: project, wired: wired}
	g.before = g.scan()
	known := len(wired.Paths)
	for name, h := range g.before {
		if h.kind == fs.ModeSymlink && review.HeldName(name) != "" {
			wired.Add(filepath.Join(project.Root, name), h.reason)
		}
	}
	if len(wired.Paths) > known {
		g.before = g.scan()
	}
	return g, nil
}

// Mounts returns the project, writable but for its held paths.
func (g *Guard) Mounts() []sandbox.Mount {
	var view sandbox.View
	bind := func(kind sandbox.Kind, name string) {
		path := filepath.Join(g.project.Root, name)
		view.Add(kind, path, path)
	}
	bind(sandbox.Writable, ".")
	pinned := map[string]bool{}
	for name, h := range g.before {
		switch h.kind {
		case fs.ModeSymlink: // cannot be mounted on; what it leads to is wired
			continue
		case fs.ModeSocket:
			bind(sandbox.Hidden, name)
		default:
			bind(sandbox.ReadOnly, name)
		}
		// A mount point cannot be renamed, so mv cannot put another folder in its place.
		for dir := range workspace.Parents(name) {
			if !pinned[dir] {
				pinned[dir] = true
				bind(sandbox.Writable, dir)
			}
		}
	}
	// A linked working tree or a submodule keeps its repository elsewhere.
	if dir := fsutil.Real(g.project.CommonDir()); g.project.GitDir != "" && !fsutil.Within(dir, g.project.Root) {
		view.Add(sandbox.ReadOnly, dir, dir)
	}
	return view.Mounts
}

// Planted describes the held paths that are new since NewGuard.
func (g *Guard) Planted() (lines []string, err error) {
	after := g.scan()
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if h := after[name]; h != g.before[name] && h.kind != fs.ModeSocket {
			lines = append(lines, untrusted.Name(name)+": "+h.reason)
			if filepath.Base(name) == ".git" {
				err = errors.Join(err, fsutil.Touch(mark(filepath.Join(g.project.Root, name))))
			}
		}
	}
	return lines, err
}

func (g *Guard) scan() map[string]held {
	found := map[string]held{}
	g.scanFolder(".", found)
	return found
}

func (g *Guard) scanFolder(dir string, found map[string]held) {
	entries, err := os.ReadDir(filepath.Join(g.project.Root, dir))
	if err != nil {
		found[dir] = held{reason: "it cannot be read, so it may hide anything", kind: fs.ModeDir}
		return
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	if review.LooksBare(has) {
		name := dir
		if dir == "." {
			name = "HEAD"
		}
		if found[name] = (held{reason: "a bare git repository, whose config can run commands", kind: fs.ModeDir}); dir != "." {
			return
		}
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		h := held{reason: g.reason(name), kind: entry.Type()}
		switch h.kind {
		case fs.ModeSocket:
			h.reason = "a socket"
		case fs.ModeSymlink:
			h.target, _ = os.Readlink(filepath.Join(g.project.Root, name))
			if h.reason == "" && !fsutil.Within(fsutil.Real(filepath.Join(g.project.Root, name)), g.project.Root) {
				h.reason = "a link out of the project"
			} else if h.reason == "" {
				h.reason = g.wired.Reason(name)
			}
		}
		if h.reason != "" {
			found[name] = h
		} else if entry.IsDir() && entry.Name() != unscanned {
			g.scanFolder(name, found)
		}
	}
}

func (g *Guard) reason(name string) string {
	if git.Fold(filepath.Base(name)) == ".git" {
		return "git runs commands that are configured there"
	}
	if reason := g.wired.Paths[name]; reason != "" {
		return reason
	}
	// The folders above have been judged, but a rule may span two names.
	return review.HeldName(filepath.Join(filepath.Base(filepath.Dir(name)), filepath.Base(name)))
}
