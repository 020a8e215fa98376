// Package alphabet checks text against the characters that it may hold.
package alphabet

import "strings"

// Alphabet is a set of characters. Join two with +.
type Alphabet string

// The ASCII alphabets.
const (
	Digits       Alphabet = "0123456789"
	Lower        Alphabet = "abcdefghijklmnopqrstuvwxyz"
	Upper        Alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	Alphanumeric          = Lower + Upper + Digits
	LowerHex              = Digits + "abcdef"
	Hex                   = LowerHex + "ABCDEF"
)

// Spells reports whether s is one or more of a's characters.
func (a Alphabet) Spells(s string) bool { return s != "" && strings.Trim(s, string(a)) == "" }

// Starts reports whether s begins with one of a's characters.
func (a Alphabet) Starts(s string) bool { return s != "" && a.Spells(s[:1]) }
