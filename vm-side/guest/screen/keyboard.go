package screen

import (
	"fmt"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// maxKittyDepth is as deep as the stack of keyboard modes gets.
const maxKittyDepth = 16

// keyboard is the state of the two protocols that tell Shift+Enter from Enter. The
// emulator knows neither.
type keyboard struct {
	hasKitty bool
	// main and alternate are the stacks of kitty flags. Each screen has its own.
	main, alternate []int
	// modifyOtherKeys is the level of xterm's protocol.
	modifyOtherKeys int
}

func (k *keyboard) stack(alternate bool) *[]int {
	if alternate {
		return &k.alternate
	}
	return &k.main
}

// restore returns the sequences that put one screen of a new terminal into this state.
func (k *keyboard) restore(alternate bool) string {
	var out strings.Builder
	for _, flags := range *k.stack(alternate) {
		fmt.Fprintf(&out, "\x1b[>%du", flags)
	}
	if k.modifyOtherKeys > 0 {
		fmt.Fprintf(&out, "\x1b[>4;%dm", k.modifyOtherKeys)
	}
	return out.String()
}

func (s *Screen) trackKeyboard() {
	handle := func(prefix, final byte, do func(stack *[]int, first, second int)) {
		s.emulator.RegisterCsiHandler(ansi.Command(prefix, 0, final), func(parameters ansi.Params) bool {
			first, _, _ := parameters.Param(0, 0)
			second, _, _ := parameters.Param(1, 0)
			do(s.keyboard.stack(s.emulator.IsAltScreen()), first, second)
			return true
		})
	}
	handle('>', 'u', func(stack *[]int, flags, _ int) {
		*stack = append((*stack)[max(0, len(*stack)+1-maxKittyDepth):], flags)
	})
	handle('<', 'u', func(stack *[]int, count, _ int) { *stack = (*stack)[:max(0, len(*stack)-max(count, 1))] })
	handle('=', 'u', func(stack *[]int, flags, how int) {
		if len(*stack) == 0 {
			*stack = []int{0}
		}
		const add, remove = 2, 3
		switch top := &(*stack)[len(*stack)-1]; how {
		case add:
			*top |= flags
		case remove:
			*top &^= flags
		default:
			*top = flags
		}
	})
	handle('?', 'u', func(stack *[]int, _, _ int) {
		flags := append([]int{0}, *stack...)[len(*stack)]
		if s.keyboard.hasKitty { // a terminal without the protocol does not answer
			_, _ = fmt.Fprintf(s.emulator.InputPipe(), "\x1b[?%du", flags)
		}
	})
	handle('>', 'm', func(_ *[]int, resource, level int) {
		const otherKeys = 4
		if resource == otherKeys {
			s.keyboard.modifyOtherKeys = level
		}
	})
}
