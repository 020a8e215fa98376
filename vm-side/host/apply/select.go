package apply

import (
	"errors"
	"fmt"
	"slices"

	"qubicle/internal/failure"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
)

// named returns a function that reports whether a path is at or below one that the user
// typed after flag. An argument that matches no change is an error, because it is probably
// mistyped.
func (t *Target) named(flag string, typed []string, changes []git.Change) (func(path string) bool, error) {
	var names []string
	for _, text := range typed {
		name, err := review.FindTyped(t.project.Root, text, changes)
		if errors.Is(err, review.ErrUnchanged) {
			err = failure.Hint(err, "qubicle show %s lists the changed files; name one, or a folder", t.run.ID)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", flag, err)
		}
		names = append(names, name)
	}
	return func(path string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return review.Covers(name, path) })
	}, nil
}

// exclusion returns a function that reports whether a path is excluded. If the agent
// renamed a to b and b is excluded, the deletion of a is excluded too.
func (t *Target) exclusion(changes []git.Change, exclude []string, moved renames) (func(path string) bool, error) {
	named, err := t.named("--exclude", exclude, changes)
	return func(path string) bool {
		to, renamed := moved[path]
		return named(path) || renamed && named(to)
	}, err
}

// selection returns a function that reports whether the options take a path. Naming either
// side of a rename selects both.
func (t *Target) selection(changes []git.Change, options Options, moved renames) (func(path string) bool, error) {
	excluded, err := t.exclusion(changes, options.Exclude, moved)
	if err != nil {
		return nil, err
	}
	named, err := t.named("nothing was applied", options.Paths, changes)
	if err != nil {
		return nil, err
	}
	otherSide := moved.otherSides()
	return func(path string) bool {
		other, renamed := otherSide[path]
		return !excluded(path) && (len(options.Paths) == 0 || named(path) || renamed && named(other))
	}, nil
}
