// Package pathlist lists paths in a message.
package pathlist

import (
	"fmt"
	"strings"

	"qubicle/internal/untrusted"
)

// Max is how many paths a message lists. qubicle show lists them all.
const Max = 20

// Of returns paths for the end of a message, each on a line of its own.
func Of(paths []string) string {
	lines := make([]string, len(paths))
	for i, name := range paths {
		lines[i] = untrusted.Name(name)
	}
	return Lines(lines)
}

// Lines is Of for lines that are safe to print.
func Lines(lines []string) string {
	if len(lines) > Max {
		lines = append(lines[:Max:Max], fmt.Sprintf("and %d more", len(lines)-Max))
	}
	return "\n  " + strings.Join(lines, "\n  ")
}
