package process

import (
	"slices"
	"strings"
)

// EnvOnly returns a copy of env with just the named variables.
func EnvOnly(env []string, names ...string) []string { return filter(env, names, true) }

// EnvWithout returns a copy of env without the named variables.
func EnvWithout(env []string, names ...string) []string { return filter(env, names, false) }

func filter(env, names []string, keepNamed bool) []string {
	return slices.DeleteFunc(slices.Clone(env), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(names, name) != keepNamed
	})
}
