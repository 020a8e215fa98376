package syntax

import (
	"strings"
	"testing"
)

func TestNames(t *testing.T) {
	type verdict struct{ profile, qube bool }
	for name, want := range map[string]verdict{
		"work": {true, true}, "a-b_C": {true, true}, "1st": {true, false}, "a.b": {false, true},
		strings.Repeat("a", 31): {true, true}, strings.Repeat("a", 32): {true, false}, strings.Repeat("a", 33): {},
		"": {}, "..": {}, "--help": {}, "a b": {}, "a+b": {}, "café": {}, "@local": {}, "a\n": {},
	} {
		if got := (verdict{IsProfile(name), IsQube(name)}); got != want {
			t.Errorf("%q: got %+v, want %+v", name, got, want)
		}
	}
}

func TestCharset(t *testing.T) {
	type verdict struct{ all, first bool }
	for text, want := range map[string]verdict{"09af": {true, true}, "0g0": {false, true}, "A0": {}, "": {}, "\xff": {}} {
		if got := (verdict{LowerHex.Matches(text), LowerHex.MatchesFirst(text)}); got != want {
			t.Errorf("%q: got %+v, want %+v", text, got, want)
		}
	}
}
