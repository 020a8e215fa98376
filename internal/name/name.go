// Package name checks names that cross qrexec, which would silently turn any
// other character into an underscore and so mean something else.
package name

import "strings"

const (
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	digits  = "0123456789"
)

// Profile reports whether s can name a profile.
func Profile(s string) bool { return valid(s, 32, letters+digits, "_-") }

// Qube reports whether s can name a qube.
func Qube(s string) bool { return valid(s, 31, letters, "_.-") }

// DefaultProfile needs no configuration.
const DefaultProfile = "default"

func valid(s string, limit int, first, punctuation string) bool {
	return s != "" && len(s) <= limit && strings.Contains(first, s[:1]) && strings.Trim(s, letters+digits+punctuation) == ""
}
