// Package name holds the names that cross qrexec, which would silently turn any
// odd character into an underscore and so mean something else.
package name

import "qubicle/internal/alphabet"

// DefaultProfile needs no configuration.
const DefaultProfile = "default"

// The uses of a key, as rules and prompts spell them.
const (
	Login    = "login"
	Commit   = "commit"
	Tag      = "tag"
	File     = "file"
	GitBlind = "git-blind"
)

// Profile reports whether s can name a profile.
func Profile(s string) bool {
	return len(s) <= 32 && alphabet.Alphanumeric.Starts(s) && (alphabet.Alphanumeric + "_-").Spells(s)
}

// Qube reports whether s can name a qube.
func Qube(s string) bool {
	return len(s) <= 31 && (alphabet.Lower + alphabet.Upper).Starts(s) && (alphabet.Alphanumeric + "_.-").Spells(s)
}
