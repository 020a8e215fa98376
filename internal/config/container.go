package config

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
)

// Sidecar is one [profile.NAME.sidecar.NAME] table.
type Sidecar struct {
	Image   Image            `toml:"image"`
	Env     List[Assignment] `toml:"env"`
	Command []string         `toml:"command"`
	Ready   []string         `toml:"ready"`
}

func (p Profile) checkSidecars() error {
	for _, name := range slices.Sorted(maps.Keys(p.Sidecars)) {
		var err error
		switch {
		case !IsHostLabel(name):
			err = failure.Hint(fmt.Errorf("%q cannot name a sidecar, because it is also a host name", name), "use letters, digits, _ and -")
		case p.Sidecars[name].Image == "":
			err = failure.Hint(fmt.Errorf("the sidecar %s has no image", name), `add a line like image = "postgres:17"`)
		}
		if err != nil {
			return p.ErrorAt(err, "sidecar", name)
		}
	}
	return nil
}

// IsHostLabel reports whether s can be the name by which a command finds a sidecar.
func IsHostLabel(s string) bool {
	return len(s) <= 63 && syntax.Alphanumeric.MatchesFirst(s) && (syntax.Alphanumeric + "_-").Matches(s)
}

// IsImage reports whether s can name a container image. No such name is an option or a folder.
func IsImage(s string) bool {
	return len(s) <= 255 && syntax.Alphanumeric.MatchesFirst(s) && (syntax.Alphanumeric + "._-/:@").Matches(s)
}

// Image is the name of a container image.
type Image string

// UnmarshalText implements encoding.TextUnmarshaler.
func (i *Image) UnmarshalText(text []byte) error {
	if !IsImage(string(text)) {
		return fmt.Errorf(`%q is not the name of an image: write it like "postgres:17"`, text)
	}
	*i = Image(text)
	return nil
}

// Engine is the program that starts containers. It is empty for the default, Podman.
type Engine string

// Docker is the other Engine.
const Docker Engine = "docker"

// UnmarshalText implements encoding.TextUnmarshaler.
func (e *Engine) UnmarshalText(text []byte) error {
	return oneOf(e, string(text), "a container engine", "podman", string(Docker))
}

// Runtime is the name or path of an OCI runtime.
type Runtime string

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Runtime) UnmarshalText(text []byte) error {
	if !(syntax.Alphanumeric + "/").MatchesFirst(string(text)) || !(syntax.Alphanumeric + "/._-").Matches(string(text)) {
		return fmt.Errorf(`%q is not a runtime: write its name or its path, like "runsc"`, text)
	}
	*r = Runtime(text)
	return nil
}

// CPUs is a number of processors, which need not be whole.
type CPUs float64

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *CPUs) UnmarshalText(text []byte) error {
	const least, most = 0.01, 1 << 16 // the kernel's smallest quota is a hundredth of its period
	number, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	if inRange := number >= least && number <= most; err != nil || !inRange {
		return fmt.Errorf("%q is not a number of processors: write it like 2 or 0.5", text)
	}
	*c = CPUs(number)
	return nil
}
