package review

import (
	"path"
	"slices"
	"strings"

	"qubicle/internal/pattern"
	"qubicle/vm-side/git"
)

// testName matches a path in which some name has a word for tests, or is that of a tool's settings.
var testName = pattern.Lazy(`(?i:(^|[/_.-])(tests?|specs?|testdata|testing|fixtures?|snapshots?|mocks?|e2e|pytest|golden)([/_.-]|$))|` +
	`[a-z0-9](Tests?|Spec)([/.]|$)|(^|/)Test[A-Z]|\.(snap|bats)$|\.config\.\w+$|(^|/)(\.\w+rc(\.\w+)?|tsconfig[^/]*)$`)

// Tests returns the paths among changes that can sway a check without making the code right: tests, build
// files, and files that the check's command names, starting from the folder dir.
func Tests(changes []git.Change, command []string, dir string) []string {
	var named []string
	for _, word := range ShellWords(strings.NewReplacer(";", " ", "&", " ", "|", " ").Replace(strings.Join(command, " "))) {
		named = append(named, path.Join(dir, word))
	}
	return slices.DeleteFunc(git.Paths(changes), func(name string) bool {
		return !testName().MatchString(name) && notedIndex().match(name) == "" && !slices.Contains(named, name)
	})
}
