package trust

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
)

// grant is what an exec of release 0.2.0 has left if it was killed. That command could write to
// Root, except for the Protected paths, and nobody has looked at what it made there.
type grant struct {
	Root exact.String `json:"root"`
	// Protected is relative to Root, and sorted.
	Protected exact.List `json:"protected"`

	file string
}

// covers reports whether the command could create or replace path.
func (g grant) covers(path string) bool {
	name, inside := strings.CutPrefix(path, string(g.Root)+"/")
	if !inside {
		return false
	}
	for above := name; above != "."; above = filepath.Dir(above) {
		if _, protected := slices.BinarySearch(g.Protected, above); protected {
			return false
		}
	}
	// The folders above a protected path cannot be replaced either.
	i, _ := slices.BinarySearch(g.Protected, name+"/")
	return i == len(g.Protected) || !strings.HasPrefix(g.Protected[i], name+"/")
}

func readGrants() ([]grant, error) {
	dir := filepath.Join(stateDir(), "running")
	entries, err := os.ReadDir(dir)
	if err != nil && fsutil.Exists(dir) {
		return nil, fmt.Errorf("cannot tell which files a sandbox has made: %w", err)
	}
	var grants []grant
	for _, entry := range entries {
		g := grant{file: filepath.Join(dir, entry.Name())}
		if filepath.Ext(g.file) != ".json" {
			continue
		}
		if data, err := os.ReadFile(g.file); err != nil || json.Unmarshal(data, &g) != nil || !filepath.IsAbs(string(g.Root)) {
			return nil, failure.Hint(fmt.Errorf("cannot tell which files a sandbox has made: %s is damaged", g.file),
				"look for git repositories that are not yours where you last used qubicle exec, then delete that file")
		}
		grants = append(grants, g)
	}
	return grants, nil
}
