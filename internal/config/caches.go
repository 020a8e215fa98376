package config

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// ToolCaches has the folders in which each build tool keeps what it has downloaded or built.
var ToolCaches = map[string][]string{
	"go":     {"~/go/pkg/mod", "~/.cache/go-build"},
	"pnpm":   {"~/.local/share/pnpm/store"},
	"yarn":   {"~/.cache/yarn", "~/.yarn/berry/cache"},
	"npm":    {"~/.npm/_cacache"},
	"uv":     {"~/.cache/uv"},
	"pip":    {"~/.cache/pip"},
	"maven":  {"~/.m2/repository", "~/.m2/wrapper"},
	"gradle": {"~/.gradle/caches", "~/.gradle/wrapper"},
	"cargo":  {"~/.cargo/registry", "~/.cargo/git"},
	"ccache": {"~/.cache/ccache", "~/.cache/sccache"},
}

// Caches returns all of ToolCaches.
func Caches() []string {
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(ToolCaches))...)))
}

// IsYarnState reports whether a path of a project is one of those that Yarn's Plug'n'Play has in place of node_modules.
func IsYarnState(name string) bool {
	base := path.Base(name)
	return base == ".yarn" || slices.Contains([]string{".pnp.cjs", ".pnp.js", ".pnp.loader.mjs", ".pnp.data.json"}, base) ||
		strings.HasSuffix("/"+path.Dir(name), "/.yarn") && slices.Contains([]string{"cache", "unplugged", "install-state.gz"}, base)
}
