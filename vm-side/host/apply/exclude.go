package apply

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
)

// exclusion returns a test for the changes to leave out. A path that excludes
// nothing is probably mistyped, and applying what it was meant to keep out would
// do harm. A file whose new name is left out keeps its old one.
func (s *Target) exclusion(changes []git.Change, exclude []string, moved renames) (func(git.Change) bool, error) {
	var names []string
	for _, typed := range exclude {
		meant := slices.DeleteFunc(s.candidatePaths(typed), func(name string) bool {
			return !slices.ContainsFunc(changes, func(c git.Change) bool { return excludes(name, c.Path) })
		})
		switch len(meant) {
		case 0:
			return nil, failure.Hint(fmt.Errorf("--exclude: the run changes nothing at %s", untrusted.Name(typed)),
				"qubicle show lists the changed files; name one, or a folder")
		case 2:
			return nil, failure.Hint(fmt.Errorf("--exclude: %s could be %s or %s", untrusted.Name(typed), untrusted.Name(meant[0]), untrusted.Name(meant[1])),
				"start it with ./ or ../, or give the full path")
		}
		names = append(names, meant[0])
	}
	named := func(path string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return excludes(name, path) })
	}
	return func(c git.Change) bool {
		to, renamed := moved[c.Path]
		return named(c.Path) || renamed && named(to)
	}, nil
}

// candidatePaths returns the paths of the project that typed may stand for. People
// type them from where they stand, and paste them as we print them, from the top.
func (s *Target) candidatePaths(typed string) []string {
	var names []string
	if absolute, err := filepath.Abs(typed); err == nil && typed != "" {
		absolute = filepath.Join(fsutil.Real(filepath.Dir(absolute)), filepath.Base(absolute))
		if name, err := filepath.Rel(s.project.Root, absolute); err == nil && filepath.IsLocal(name) {
			names = append(names, name)
		}
	}
	if first, _, _ := strings.Cut(typed, "/"); first != "" && first != "." && first != ".." {
		names = append(names, filepath.Clean(typed))
	}
	return slices.Compact(names)
}

func excludes(name, path string) bool { return name == "." || fsutil.Within(path, name) }
