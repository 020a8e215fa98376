// Package syntax checks text against the characters that it may hold, and defines
// the names that cross qrexec.
package syntax

import "strings"

// Charset is a set of characters. Join two with +.
type Charset string

// The ASCII alphabets.
const (
	Digits       Charset = "0123456789"
	Lower        Charset = "abcdefghijklmnopqrstuvwxyz"
	Upper        Charset = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	Alphanumeric         = Lower + Upper + Digits
	LowerHex             = Digits + "abcdef"
	Hex                  = LowerHex + "ABCDEF"
)

// Matches reports whether s is one or more of a's characters.
func (a Charset) Matches(s string) bool { return s != "" && strings.Trim(s, string(a)) == "" }

// MatchesFirst reports whether s begins with one of a's characters.
func (a Charset) MatchesFirst(s string) bool { return s != "" && a.Matches(s[:1]) }
