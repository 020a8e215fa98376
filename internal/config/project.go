package config

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/BurntSushi/toml"

	"qubicle/internal/failure"
)

// Project is one [project."PATH"] table.
type Project struct {
	Profile string `toml:"profile"`
}

func (c *Config) checkProjects() error {
	for _, path := range slices.Sorted(maps.Keys(c.Projects)) {
		key := toml.Key{"project", path}
		err := new(Path).UnmarshalText([]byte(path))
		switch name := c.Projects[path].Profile; {
		case err != nil:
		case name == "":
			err = failure.Hint(errors.New("it names no profile"), `add profile = "NAME"`)
		default:
			key = append(key, "profile")
			_, err = c.lineage(name)
		}
		if err != nil {
			return c.source.ErrorAt(key, 1, fmt.Errorf("%s: %w", key, err))
		}
	}
	return nil
}
