package config

import (
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"

	"qubicle/internal/configfile"
	"qubicle/internal/syntax"
)

// These types are shared with the vault's table.
type (
	// Action is what a rule decides.
	Action = configfile.Action
	// Count is a positive whole number.
	Count = configfile.Count
	// Duration is a positive time span.
	Duration = configfile.Duration
	// Path is absolute or starts with ~/.
	Path = configfile.Path
)

// The values of Action.
const (
	Allow = configfile.Allow
	Ask   = configfile.Ask
	Deny  = configfile.Deny
)

func oneOf[T ~string](value *T, text, what string, choices ...string) error {
	return configfile.OneOf(value, text, what, choices...)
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

// Command is the leading arguments of a command line.
type Command []string

// UnmarshalTOML implements toml.Unmarshaler.
func (c *Command) UnmarshalTOML(value any) error {
	if value == Inherited {
		*c = Command{Inherited}
		return nil
	}
	args, _ := value.([]any)
	for _, arg := range args {
		if text, ok := arg.(string); ok {
			*c = append(*c, text)
		}
	}
	// A deny rule that can never match would silently allow the command.
	if len(*c) == 0 || len(*c) != len(args) || (*c)[0] == "" || strings.Contains((*c)[0], " ") && !filepath.IsAbs((*c)[0]) {
		return errors.New(`each rule is a list with one argument an item, like [["git", "fetch"], ["make"]]`)
	}
	return nil
}

// Qube is the name of a qube.
type Qube string

// UnmarshalText implements encoding.TextUnmarshaler.
func (q *Qube) UnmarshalText(text []byte) error {
	if !syntax.IsQube(string(text)) {
		return fmt.Errorf(`%q is not the name of a qube: write it like "agent-dvm", in at most 31 characters`, text)
	}
	*q = Qube(text)
	return nil
}

// Variable is the name of an environment variable.
type Variable string

// UnmarshalText implements encoding.TextUnmarshaler.
func (v *Variable) UnmarshalText(text []byte) error {
	if !(syntax.Alphanumeric + "_").Matches(string(text)) || syntax.Digits.MatchesFirst(string(text)) {
		name, _, _ := strings.Cut(string(text), "=") // what follows may be a secret
		return fmt.Errorf(`the entry for %q is not a variable's name: write the bare name, like "CI", with no $ and no value`, name)
	}
	*v = Variable(text)
	return nil
}

// Assignment is NAME=value, or a bare NAME that stands for the user's own value.
type Assignment string

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Assignment) UnmarshalText(text []byte) error {
	*a = Assignment(text)
	if new(Variable).UnmarshalText([]byte(a.Name())) != nil || strings.ContainsRune(string(text), 0) {
		// What follows the name may be a secret.
		return fmt.Errorf(`the entry for %q cannot set a variable: write it like "CI" or "NODE_ENV=test", with no $ and no space in the name`, a.Name())
	}
	return nil
}

// Name returns the variable's name.
func (a Assignment) Name() string {
	name, _, _ := strings.Cut(string(a), "=")
	return name
}

// Strings converts a list of any of the string types above.
func Strings[T ~string](values []T) []string {
	plain := make([]string, len(values))
	for i, v := range values {
		plain[i] = string(v)
	}
	return plain
}

// History is how many commits a run is sent.
type History int

// DefaultHistory is enough to make git log useful, and quick to send.
const (
	DefaultHistory History = 50
	WholeHistory   History = math.MaxInt32
)

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *History) UnmarshalText(text []byte) error {
	count := Count(WholeHistory)
	if string(text) != "all" && count.UnmarshalText(text) != nil {
		return fmt.Errorf("%q is not a number of commits: write a whole number above zero, or \"all\"", text)
	}
	*h = History(count)
	return nil
}

// Value returns the number or the word, as a user writes it.
func (h History) Value() any {
	if h == WholeHistory {
		return "all"
	}
	return int(h)
}
