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

// exclusion returns a function that reports whether a change is excluded. An argument that
// matches no change is an error: it is probably mistyped, and the file that the user meant
// would be applied. If the agent renamed a to b and b is excluded, the deletion of a is
// excluded too.
func (t *Target) exclusion(changes []git.Change, exclude []string, moved renames) (func(git.Change) bool, error) {
	var names []string
	for _, typed := range exclude {
		meant := slices.DeleteFunc(t.candidatePaths(typed), func(name string) bool {
			return !slices.ContainsFunc(changes, func(c git.Change) bool { return excludes(name, c.Path) })
		})
		switch len(meant) {
		case 0:
			return nil, failure.Hint(fmt.Errorf("--exclude: the run changes nothing at %s", untrusted.Name(typed)),
				"qubicle show %s lists the changed files; name one, or a folder", t.run.ID)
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

// candidatePaths returns the project paths that the argument typed may mean. Users type
// paths relative to their current folder, but paste them from qubicle's output, where they
// are relative to the project's top folder.
func (t *Target) candidatePaths(typed string) []string {
	var names []string
	if absolute, err := filepath.Abs(typed); err == nil && typed != "" {
		absolute = filepath.Join(fsutil.Real(filepath.Dir(absolute)), filepath.Base(absolute))
		if name, err := filepath.Rel(t.project.Root, absolute); err == nil && filepath.IsLocal(name) {
			names = append(names, name)
		}
	}
	if first, _, _ := strings.Cut(typed, "/"); first != "" && first != "." && first != ".." {
		names = append(names, filepath.Clean(typed))
	}
	return slices.Compact(names)
}

func excludes(name, path string) bool { return name == "." || fsutil.Within(path, name) }
