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
	// Referenced has the paths that are held because a configuration or a link refers to them,
	// each with the reason.
	Referenced map[exact.String]string `json:"wired"`
	// unscanned has the package folders.
	unscanned []string
}

type held struct {
	Reason string      `json:"reason"`
	Kind   fs.FileMode `json:"kind,omitempty"`
	// Target is set for a link.
	Target exact.String `json:"target,omitempty"`
	// Identity distinguishes the file from a later one at the same path.
	Identity string `json:"identity,omitempty"`
}

// protected reports whether the path gets a read-only mount. A link that is held only
// because it leads out of the project gets none, so that a virtualenv can be deleted.
func (h held) protected() bool { return h.Reason != reasonLinkOut }

// has reports whether the scan found the same file at name. It does not compare the
// reasons.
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

func (s scan) referencedPaths() map[string]string {
	paths := map[string]string{}
	for name, reason := range s.Referenced {
		paths[string(name)] = reason
	}
	return paths
}

// scan finds the held paths as they are now.
func (f *folders) scan(referenced map[string]string) scan {
	f.update()
	s := scan{Held: map[exact.String]held{}, Referenced: map[exact.String]string{}}
	for dir, found := range f.known {
		s.addFolder(f.root, dir, found)
	}
	s.addReferenced(f.root, referenced)
	return s
}

// addReferenced holds the referenced paths that exist, even inside a package folder.
func (s *scan) addReferenced(root string, referenced map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(referenced)) {
		s.Referenced[exact.String(name)] = referenced[name]
		s.holdReferenced(root, name)
	}
	for name, h := range s.Held {
		if h.protected() && h.Identity == "" {
			h.Identity = fsutil.Identity(filepath.Join(root, string(name)))
			s.Held[name] = h
		}
	}
}

// holdReferenced holds one path. If a parent of that path is a link, it holds the link
// instead.
func (s *scan) holdReferenced(root, name string) {
	for _, step := range slices.Backward(slices.Collect(fsutil.SelfAndParents(name))) {
		info, err := os.Lstat(filepath.Join(root, step))
		if h, isHeld := s.Held[exact.String(step)]; err != nil || isHeld && h.protected() {
			return
		}
		if step == name || info.Mode().Type() == fs.ModeSymlink {
			target, _ := os.Readlink(filepath.Join(root, step))
			s.Held[exact.String(step)] = held{Reason: s.Referenced[exact.String(name)], Kind: info.Mode().Type(), Target: exact.String(target)}
			return
		}
	}
}

func (s *scan) addFolder(root, dir string, found *folder) {
	bare := held{Reason: "a bare git repository, whose config can run commands", Kind: fs.ModeDir}
	switch {
	case found.Unreadable:
		s.Held[exact.String(dir)] = held{Reason: "it cannot be read, so it may hide anything", Kind: fs.ModeDir}
	case found.Bare && dir == ".":
		s.Held["HEAD"] = bare
	case found.Bare:
		s.Held[exact.String(dir)] = bare
	}
	for _, e := range found.Entries {
		reason := e.Reason
		// Where a link leads also depends on other folders, so it is followed in every scan.
		if reason == "" && e.Kind == fs.ModeSymlink && !fsutil.Within(fsutil.Real(filepath.Join(root, dir, e.Name)), root) {
			reason = reasonLinkOut
		}
		switch {
		case reason != "":
			s.Held[exact.String(below(dir, e.Name))] = held{Reason: reason, Kind: e.Kind, Target: exact.String(e.Target)}
		case e.Kind.IsDir() && e.Name == packageFolder:
			s.unscanned = append(s.unscanned, below(dir, e.Name))
		}
	}
}

func reasonForName(name string) string {
	if git.Fold(filepath.Base(name)) == ".git" {
		return "git runs commands that are configured there"
	}
	// The scan has already checked the parent folders, but a pattern may span two names.
	return review.HeldName(filepath.Join(filepath.Base(filepath.Dir(name)), filepath.Base(name)))
}
