package inplace

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
)

// packageFolder is never scanned. Packages ship editor settings by the hundred,
// and must stay removable.
const packageFolder = "node_modules"

const reasonLinkOut = "a link out of the project"

// scan is the held paths of a project at one moment.
type scan struct {
	Held map[exact.String]held `json:"held"`
	// Wired has the paths that are held whatever their names, with the reasons.
	Wired map[exact.String]string `json:"wired"`
	// unscanned has the package folders.
	unscanned []string
}

type held struct {
	Reason string      `json:"reason"`
	Kind   fs.FileMode `json:"kind,omitempty"`
	// Target is set for a link.
	Target exact.String `json:"target,omitempty"`
	// Identity tells the path from one that has taken its place.
	Identity string `json:"identity,omitempty"`
}

// protected reports whether the path is mounted over. A link that is held only for
// leading out of the project is not, so that a virtualenv can be deleted.
func (h held) protected() bool { return h.Reason != reasonLinkOut }

// has reports whether the scan found the same thing at name, for whatever reason.
func (s scan) has(name exact.String, h held) bool {
	found, ok := s.Held[name]
	return ok && found.Kind == h.Kind && found.Target == h.Target && found.Identity == h.Identity && found.protected() == h.protected()
}

// protectedNames returns the paths that are mounted over.
func (s scan) protectedNames() []string {
	var names []string
	for name, h := range s.Held {
		if h.protected() {
			names = append(names, string(name))
		}
	}
	return names
}

func (s scan) wiredPaths() map[string]string {
	paths := map[string]string{}
	for name, reason := range s.Wired {
		paths[string(name)] = reason
	}
	return paths
}

func scanProject(root string, wired map[string]string) scan {
	s := scan{Held: map[exact.String]held{}, Wired: map[exact.String]string{}}
	if fsutil.Exists(root) {
		s.scanFolder(root, ".")
		s.addWired(root, wired)
	}
	return s
}

// addWired holds the wired paths that exist, even inside a package folder.
func (s *scan) addWired(root string, wired map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(wired)) {
		s.Wired[exact.String(name)] = wired[name]
		s.holdWired(root, name)
	}
	for name, h := range s.Held {
		if h.protected() && h.Identity == "" {
			h.Identity = fsutil.Identity(filepath.Join(root, string(name)))
			s.Held[name] = h
		}
	}
}

// holdWired holds one path. If the way to it leads through a link, it holds the link.
func (s *scan) holdWired(root, name string) {
	for _, step := range slices.Backward(slices.Collect(fsutil.SelfAndParents(name))) {
		info, err := os.Lstat(filepath.Join(root, step))
		if h, isHeld := s.Held[exact.String(step)]; err != nil || isHeld && h.protected() {
			return
		}
		if step == name || info.Mode().Type() == fs.ModeSymlink {
			target, _ := os.Readlink(filepath.Join(root, step))
			s.Held[exact.String(step)] = held{Reason: s.Wired[exact.String(name)], Kind: info.Mode().Type(), Target: exact.String(target)}
			return
		}
	}
}

func (s *scan) scanFolder(root, dir string) {
	entries, err := os.ReadDir(filepath.Join(root, dir))
	if err != nil {
		s.Held[exact.String(dir)] = held{Reason: "it cannot be read, so it may hide anything", Kind: fs.ModeDir}
		return
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	if git.LooksBare(has) {
		bare := held{Reason: "a bare git repository, whose config can run commands", Kind: fs.ModeDir}
		if dir != "." {
			s.Held[exact.String(dir)] = bare
			return
		}
		s.Held["HEAD"] = bare
	}
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		h := held{Reason: reasonForName(name), Kind: entry.Type()}
		switch h.Kind {
		case fs.ModeSocket:
			h.Reason = "a socket"
		case fs.ModeSymlink:
			target, _ := os.Readlink(filepath.Join(root, name))
			h.Target = exact.String(target)
			if h.Reason == "" && !fsutil.Within(fsutil.Real(filepath.Join(root, name)), root) {
				h.Reason = reasonLinkOut
			}
		}
		switch {
		case h.Reason != "":
			s.Held[exact.String(name)] = h
		case entry.IsDir() && entry.Name() == packageFolder:
			s.unscanned = append(s.unscanned, name)
		case entry.IsDir():
			s.scanFolder(root, name)
		}
	}
}

func reasonForName(name string) string {
	if git.Fold(filepath.Base(name)) == ".git" {
		return "git runs commands that are configured there"
	}
	// The folders above have been judged, but a rule may span two names.
	return review.HeldName(filepath.Join(filepath.Base(filepath.Dir(name)), filepath.Base(name)))
}
