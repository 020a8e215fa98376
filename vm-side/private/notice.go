package private

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/cache"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
)

// maxNamed is how many paths a report names.
const maxNamed = 8

// Report tells the user which paths were left out, and that the profile's key can name them.
// It says each path only the first time. It does nothing if say is nil.
func Report(say func(string), paths []string, key string) {
	if len(paths) == 0 || say == nil {
		return
	}
	file := cache.Policy{}.At("left-out")
	text, _ := os.ReadFile(file.Path) // without it, all is said again
	said := map[string]bool{}
	for line := range strings.Lines(string(text)) {
		said[line] = true
	}
	var fresh []string
	for _, path := range paths {
		if line := untrusted.Name(path) + "\n"; !said[line] && isNews(path) {
			said[line], text, fresh = true, append(text, line...), append(fresh, path)
		}
	}
	if len(fresh) == 0 {
		return
	}
	_ = file.Save(text) // or else it is said again
	notice := Describe(fresh, key)
	if len(fresh) > maxNamed {
		notice += "\n" + FromHome(file.Path) + " lists them all"
	}
	say(notice)
}

// Describe says that paths were left out, and where the user can name them.
func Describe(paths []string, key string) string {
	var names []string
	for _, path := range slices.SortedFunc(slices.Values(paths), topmostFirst)[:min(len(paths), maxNamed)] {
		names = append(names, untrusted.Name(FromHome(path)))
	}
	if len(paths) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(paths)-maxNamed))
	}
	return fmt.Sprintf("left out as private: %s; to send one, name that file in %s", strings.Join(names, ", "), key)
}

// isNews reports whether the user would want to hear of path. That is not so for a file that came
// with the system's packages, or for a virtualenv's activate in the language of each other shell.
func isNews(path string) bool {
	dir, name := filepath.Split(path)
	if strings.HasPrefix(path, "/usr/") && !strings.Contains(dir, "/etc/") && !isOwn(path) {
		return false
	}
	return filepath.Ext(name) == "" || !isActivation(name)
}

// topmostFirst puts the user's own files before those deep in a package.
func topmostFirst(a, b string) int {
	return cmp.Or(cmp.Compare(strings.Count(a, "/"), strings.Count(b, "/")), cmp.Compare(a, b))
}

// FromHome writes a path below the home folder with ~/.
func FromHome(path string) string {
	if name, inHome := strings.CutPrefix(path, xdg.Home()+"/"); inHome {
		return "~/" + name
	}
	return path
}
