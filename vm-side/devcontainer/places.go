package devcontainer

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/sandbox"
)

// Locate returns the path of the devcontainer.json to use. chosen is empty, the name of a folder
// in .devcontainer, or the path of a file. untrustedEntries are the names in that folder.
func Locate(chosen string, untrustedEntries []string, exists func(name string) bool) (string, error) {
	const maxEntries = 200
	inFolder := func(name string) string { return path.Join(".devcontainer", name, "devcontainer.json") }
	wanted := []string{inFolder("."), ".devcontainer.json"}
	if chosen != "" {
		wanted = []string{inFolder(chosen), path.Clean(chosen)}
	}
	for _, name := range wanted {
		if filepath.IsLocal(name) && strings.HasSuffix(name, ".json") && exists(name) {
			return name, nil
		}
	}
	var names []string
	for _, name := range untrustedEntries[:min(len(untrustedEntries), maxEntries)] {
		if !strings.ContainsAny(name, "\r\n") && exists(inFolder(name)) {
			names = append(names, name)
		}
	}
	choices := untrusted.Line(untrusted.Clip(strings.Join(names, ", "), 500))
	switch {
	case chosen != "":
		return "", failure.Hint(fmt.Errorf("the project sends no dev container %s", untrusted.Name(chosen)),
			"name a file from the project's top, or a folder in .devcontainer: %s", cmp.Or(choices, "it has none"))
	case len(names) == 1:
		return inFolder(names[0]), nil
	case len(names) > 1:
		return "", failure.Hint(errors.New("the project has several dev containers: "+choices), "choose one with --devcontainer=NAME, or with devcontainer_name in the profile")
	}
	return "", failure.Hint(errors.New("the project sends no .devcontainer/devcontainer.json, .devcontainer.json or .devcontainer/NAME/devcontainer.json"),
		"add one; if git ignores it, name it with --include")
}

// CanHoldProject reports whether the project may be mounted at folder. Our own programs start before
// the sandbox does, so it must cover nothing that they read.
func CanHoldProject(folder string) bool {
	if !path.IsAbs(folder) || path.Clean(folder) != folder || len(folder) > MaxPattern || strings.ContainsFunc(folder, unicode.IsControl) {
		return false
	}
	return !slices.ContainsFunc([]string{
		path.Dir(sandbox.Guest), "/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/tmp", "/usr/bin", "/usr/lib", "/usr/lib64", "/var/run", "/var/tmp",
	}, func(dir string) bool { return fsutil.Overlap(folder, dir) })
}
