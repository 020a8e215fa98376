package review

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
)

// ErrUnchanged means that a path that the user typed matches no change.
var ErrUnchanged = errors.New("the run changes nothing")

// FindTyped returns the changed file or folder that typed names, relative to root. Users
// type paths relative to their current folder, but paste them from qubicle's output, where
// they are relative to root.
func FindTyped(root, typed string, changes []git.Change) (string, error) {
	var names []string
	if absolute, err := filepath.Abs(typed); err == nil && typed != "" {
		absolute = filepath.Join(fsutil.Real(filepath.Dir(absolute)), filepath.Base(absolute))
		if name, err := filepath.Rel(root, absolute); err == nil && filepath.IsLocal(name) {
			names = append(names, name)
		}
	}
	if first, _, _ := strings.Cut(typed, "/"); first != "" && first != "." && first != ".." {
		names = append(names, filepath.Clean(typed))
	}
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return !slices.ContainsFunc(changes, func(c git.Change) bool { return Covers(name, c.Path) })
	})
	switch len(names) {
	case 0:
		return "", fmt.Errorf("%w at %s", ErrUnchanged, untrusted.Name(typed))
	case 1:
		return names[0], nil
	}
	return "", failure.Hint(fmt.Errorf("%s could be %s or %s", untrusted.Name(typed), untrusted.Name(names[0]), untrusted.Name(names[1])),
		"start it with ./ or ../, or give the full path")
}

// Covers reports whether path is at or below a name from FindTyped.
func Covers(name, path string) bool { return name == "." || fsutil.Within(path, name) }
