// Package pattern compiles regular expressions when they are first used. Every qubicle exec
// starts this program twice, and would otherwise pay for all of them.
package pattern

import (
	"regexp"
	"sync"
)

// Lazy is regexp.MustCompile, later.
func Lazy(expression string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(expression) })
}
