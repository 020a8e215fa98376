// Package environ filters lists of NAME=value entries.
package environ

import (
	"slices"
	"strings"
)

// Only returns a copy of env with just the named variables.
func Only(env []string, names ...string) []string { return filter(env, names, true) }

// Without returns a copy of env without the named variables.
func Without(env []string, names ...string) []string { return filter(env, names, false) }

func filter(env, names []string, keepNamed bool) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name) != keepNamed
	})
}
