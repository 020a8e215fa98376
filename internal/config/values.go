package config

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/name"
)

// Each value checks itself as it is decoded, so that its error comes with a line.

// Size is a number of bytes, written like "4GiB".
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	typed := strings.TrimSpace(string(text))
	digits := strings.TrimRightFunc(typed, func(r rune) bool { return r < '0' || r > '9' })
	unit, known := map[string]float64{
		"": 1, "b": 1,
		"k": 1 << 10, "kib": 1 << 10, "kb": 1e3,
		"m": 1 << 20, "mib": 1 << 20, "mb": 1e6,
		"g": 1 << 30, "gib": 1 << 30, "gb": 1e9,
		"t": 1 << 40, "tib": 1 << 40, "tb": 1e12,
	}[strings.ToLower(strings.TrimSpace(typed[len(digits):]))]
	number, err := strconv.ParseFloat(digits, 64)
	if err != nil || !known || number*unit < 1 || number*unit > math.MaxInt64/4 {
		return fmt.Errorf(`%q is not a size: write it like "512MiB" or "4GiB"`, text)
	}
	*s = Size(number * unit)
	return nil
}

func (s Size) String() string {
	value, unit := float64(s), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if value < 1024 {
			break
		}
		value, unit = value/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + unit
}

// Duration is a positive time span, written like "90s", "1h30m" or "7d". It is
// also a command-line flag.
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	typed, scale := strings.ToLower(strings.ReplaceAll(text, " ", "")), time.Duration(1)
	if days, ok := strings.CutSuffix(typed, "d"); ok {
		typed, scale = days+"h", 24
	}
	parsed, err := time.ParseDuration(typed)
	if err != nil || parsed <= 0 || parsed > math.MaxInt64/48 {
		return fmt.Errorf(`%q is not a duration: write it with a unit, like "90s", "30m" or "2h"`, text)
	}
	*d = Duration(parsed * scale)
	return nil
}

// Type implements pflag.Value.
func (Duration) Type() string { return "duration" }

func (d Duration) String() string {
	if d == 0 {
		return ""
	}
	text := time.Duration(d).String()
	for _, zero := range []string{"m0s", "h0m"} {
		if strings.HasSuffix(text, zero) {
			text = text[:len(text)-2]
		}
	}
	return text
}

// Count is a positive whole number.
type Count int

// UnmarshalText implements encoding.TextUnmarshaler.
func (c *Count) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 32)
	if err != nil || n < 1 {
		return fmt.Errorf("%q is not a count: write a whole number above zero", text)
	}
	*c = Count(n)
	return nil
}

// Layer names the boundary around a run. It is also a command-line flag.
type Layer string

// The layers that a user can choose.
const (
	Auto      Layer = "auto"
	Sandbox   Layer = "sandbox"
	Container Layer = "container"
	MicroVM   Layer = "vm"
	Qubes     Layer = "qubes"
)

// Layers lists the values of Layer.
func Layers() []string {
	return []string{string(Auto), string(Sandbox), string(Container), string(MicroVM), string(Qubes)}
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Layer) UnmarshalText(text []byte) error { return l.Set(string(text)) }

// Set implements pflag.Value.
func (l *Layer) Set(text string) error { return oneOf(l, text, "a layer", Layers()...) }

// Type implements pflag.Value.
func (Layer) Type() string { return "layer" }

func (l Layer) String() string { return string(l) }

func oneOf[T ~string](value *T, text, what string, choices ...string) error {
	if !slices.Contains(choices, text) {
		return fmt.Errorf("%q is not %s: %s", text, what, suggest(text, choices))
	}
	*value = T(text)
	return nil
}

// Accel is how QEMU runs a guest.
type Accel string

// The values of Accel. TCG is emulation, which QEMU does not call a security boundary.
const (
	KVM Accel = "kvm"
	TCG Accel = "tcg"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Accel) UnmarshalText(text []byte) error {
	return oneOf(a, string(text), "an accelerator", string(KVM), string(TCG))
}

// Action is what a rule decides.
type Action string

// The values of Action.
const (
	Allow Action = "allow"
	Ask   Action = "ask"
	Deny  Action = "deny"
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Action) UnmarshalText(text []byte) error {
	return oneOf(a, string(text), "an action", string(Allow), string(Ask), string(Deny))
}

// Command is the leading arguments of a command line.
type Command []string

// UnmarshalTOML implements toml.Unmarshaler.
func (c *Command) UnmarshalTOML(value any) error {
	words, _ := value.([]any)
	for _, word := range words {
		if text, ok := word.(string); ok {
			*c = append(*c, text)
		}
	}
	// A rule that could never match is worse than none, if it is meant to deny.
	if len(*c) == 0 || len(*c) != len(words) || (*c)[0] == "" || strings.Contains((*c)[0], " ") && !filepath.IsAbs((*c)[0]) {
		return errors.New(`each rule is a list with one argument an item, like [["git", "fetch"], ["make"]]`)
	}
	return nil
}

// Qube is the name of a qube.
type Qube string

// UnmarshalText implements encoding.TextUnmarshaler.
func (q *Qube) UnmarshalText(text []byte) error {
	if !name.Qube(string(text)) {
		return fmt.Errorf(`%q is not the name of a qube: write it like "agent-dvm", in at most 31 characters`, text)
	}
	*q = Qube(text)
	return nil
}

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

// Path is absolute or starts with ~/. A relative one would depend on the
// project, which the agent can write.
type Path string

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	path := filepath.Clean(string(text))
	if !filepath.IsAbs(path) && !strings.HasPrefix(path+"/", "~/") {
		return fmt.Errorf("%q is not a full path: start it with / or ~/", text)
	}
	*p = Path(path)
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

// Variable is the name of an environment variable.
type Variable string

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Variable) UnmarshalText(text []byte) error {
	if ok, _ := regexp.Match(`^[A-Za-z_][A-Za-z0-9_]*$`, text); !ok {
		name, _, _ := strings.Cut(string(text), "=") // what follows may be a secret
		return fmt.Errorf(`the entry for %q is not a variable's name: write the bare name, like "CI", with no $ and no value`, name)
	}
	*v = Variable(text)
	return nil
}

// Strings converts a list of any of the string types above.
func Strings[T ~string](values []T) []string {
	plain := make([]string, len(values))
	for i, v := range values {
		plain[i] = string(v)
	}
	return plain
}
