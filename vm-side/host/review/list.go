package review

import (
	"fmt"
	"strings"

	"qubicle/internal/untrusted"
)

// MaxListed is how many paths a message lists. qubicle show lists them all.
const MaxListed = 20

// List returns paths for the end of a message, each on a line of its own.
func List(paths []string) string {
	lines := make([]string, len(paths))
	for i, name := range paths {
		lines[i] = untrusted.Name(name)
	}
	return ListLines(lines)
}

// ListLines is List for lines that are safe to print.
func ListLines(lines []string) string {
	if len(lines) > MaxListed {
		lines = append(lines[:MaxListed:MaxListed], fmt.Sprintf("and %d more", len(lines)-MaxListed))
	}
	return "\n  " + strings.Join(lines, "\n  ")
}
