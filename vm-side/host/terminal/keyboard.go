package terminal

import (
	"slices"
	"strconv"
	"strings"
)

// maxKittyDepth keeps a command from pushing the user's own modes off the terminal's stack.
const maxKittyDepth = 4

// keyboardModes passes on the two protocols that tell Shift+Enter from Enter, and
// remembers how to turn them off. They change what a key sends, and send nothing themselves.
type keyboardModes struct {
	onAlternate bool
	// main and alternate count the command's entries on each screen's kitty stack.
	main, alternate int
	modifyOtherKeys bool
}

// filter returns what to pass on for a control sequence whose parameters start with <, = or >.
func (k *keyboardModes) filter(parameters string, final byte) string {
	numbers := parameters[1:]
	if len(numbers) > len("31;3") || strings.Trim(numbers, "0123456789;") != "" {
		return ""
	}
	depth := &k.main
	if k.onAlternate {
		depth = &k.alternate
	}
	sequence := "\x1b[" + parameters + string(final)
	switch kind := parameters[:1] + string(final); {
	case kind == ">m" && slices.Contains([]string{"4", "4;", "4;0", "4;1", "4;2"}, numbers):
		k.modifyOtherKeys = true
		return sequence
	case kind == ">u" && *depth == maxKittyDepth:
		return "\x1b[=" + numbers + "u"
	case kind == ">u":
		*depth++
		return sequence
	case kind == "=u" && *depth == 0: // the entry on top is the user's
		*depth++
		return "\x1b[>0u" + sequence
	case kind == "=u":
		return sequence
	case kind == "<u":
		count, _ := strconv.Atoi(numbers)
		count = min(max(count, 1), *depth)
		*depth -= count
		return pop(count)
	}
	return ""
}

func pop(count int) string { return strings.Repeat("\x1b[<u", count) }

// resetAlternate is written before the alternate screen is left.
func (k *keyboardModes) resetAlternate() string {
	if k.onAlternate || k.alternate == 0 {
		return pop(k.alternate)
	}
	return "\x1b[?1049h" + pop(k.alternate) + "\x1b[?1049l"
}

// resetMain is written after the alternate screen is left.
func (k *keyboardModes) resetMain() string {
	if k.modifyOtherKeys {
		return pop(k.main) + "\x1b[>4m"
	}
	return pop(k.main)
}
