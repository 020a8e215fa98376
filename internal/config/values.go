package config

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/syntax"
)

// Each value checks itself as it is decoded, so that its error comes with a line.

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

// Strings converts a list of any of the string types above.
func Strings[T ~string](values []T) []string {
	plain := make([]string, len(values))
	for i, v := range values {
		plain[i] = string(v)
	}
	return plain
}
