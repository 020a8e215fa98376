package config

import (
	"fmt"
	"path/filepath"
	"strings"
)

// ProjectPath is a path or glob pattern inside the project.
type ProjectPath string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *ProjectPath) UnmarshalText(text []byte) error {
	path := filepath.Clean(string(text))
	if len(text) == 0 || !filepath.IsLocal(path) || strings.HasPrefix(path, "~/") {
		return fmt.Errorf("%q is not inside the project: write it from the project's top folder", text)
	}
	if _, err := filepath.Match(path, ""); err != nil || strings.Contains(path, "**") {
		return fmt.Errorf("%q is not a pattern: use *, ? and [...] within one name, or name a whole folder", text)
	}
	*p = ProjectPath(path)
	return nil
}

// HomePath is a path that starts with ~/.
type HomePath string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *HomePath) UnmarshalText(text []byte) error {
	path := filepath.Clean(string(text))
	if !strings.HasPrefix(path, "~/") {
		return fmt.Errorf("%q is not in the home folder: start it with ~/", text)
	}
	*p = HomePath(path)
	return nil
}

// PersonalPath is a HomePath, or a path that is looked for from the folder where a command starts, and from those above.
type PersonalPath string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *PersonalPath) UnmarshalText(text []byte) error {
	path := filepath.Clean(string(text))
	if !strings.HasPrefix(string(text), "~") && filepath.IsLocal(path) && path != "." {
		*p = PersonalPath(path)
		return nil
	}
	return (*HomePath)(p).UnmarshalText(text)
}
