package runproto

import (
	"slices"
	"strings"

	"qubicle/internal/syntax"
)

// Filters is all that a guest learns of the user's filters.
type Filters struct {
	Names []string `json:"names"`
	// Stored is the user's HEAD, and Working the tree of their files.
	Stored  string `json:"stored"`
	Working string `json:"working"`
}

// AddFromKey adds the filter that a configuration key belongs to, if any.
func (f *Filters) AddFromKey(key string) {
	rest, isFilter := strings.CutPrefix(key, "filter.")
	name := rest[:max(strings.LastIndexByte(rest, '.'), 0)]
	if isFilter && (syntax.Alphanumeric + "._-").Matches(name) && !slices.Contains(f.Names, name) {
		f.Names = append(f.Names, name)
	}
}
