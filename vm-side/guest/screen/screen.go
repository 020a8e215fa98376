// Package screen keeps a model of the terminal that a command draws on. The model
// answers the command's queries, and draws the screen again for a user who attaches.
// It enforces nothing: the host filters all that reaches the user's terminal.
package screen

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
	"github.com/charmbracelet/x/vt"

	"qubicle/qrexec-services/runproto"
)

const (
	// scrollbackLines are shown above the screen when a user attaches.
	scrollbackLines = 500
	// maxSide bounds the model's memory, whatever size a terminal claims.
	maxSide = 1000
)

// Screen is the model of one terminal.
type Screen struct {
	mu       sync.Mutex
	emulator *vt.Emulator
	// offset counts the bytes that have been written.
	offset int64
	// modes has the private modes that the command has set or reset.
	modes map[int]bool
	// margins is the last sequence that set the scrolling region.
	margins  string
	keyboard keyboard
}

// New returns the model of a terminal. Answers to the command's queries go to input.
func New(terminal runproto.Terminal, input io.Writer) *Screen {
	s := &Screen{emulator: vt.NewEmulator(bounded(terminal.Size)), modes: map[int]bool{}}
	s.emulator.SetScrollbackSize(scrollbackLines)
	noteMode := func(set bool) func(ansi.Mode) {
		return func(mode ansi.Mode) {
			if private, ok := mode.(ansi.DECMode); ok && slices.Contains(restoredModes, int(private)) {
				s.modes[int(private)] = set
			}
		}
	}
	s.emulator.SetCallbacks(vt.Callbacks{EnableMode: noteMode(true), DisableMode: noteMode(false)})
	s.emulator.RegisterCsiHandler('r', func(parameters ansi.Params) bool {
		top, _, _ := parameters.Param(0, 0)
		bottom, _, _ := parameters.Param(1, 0)
		s.margins = fmt.Sprintf("\x1b[%d;%dr", top, bottom)
		return false // so that the emulator handles it too
	})
	s.trackKeyboard()
	s.adopt(terminal)
	go relayAnswers(s.emulator, input)
	// A terminal that did not say where its cursor is has it on the last line, most likely.
	_, _ = fmt.Fprintf(s.emulator, "\x1b[%dH", cmp.Or(terminal.Row, terminal.Size.Rows))
	return s
}

// restoredModes are set again by Redraw: cursor keys, wrapping, the cursor, the mouse,
// focus reports and bracketed paste.
var restoredModes = []int{1, 7, 12, 25, 1000, 1002, 1003, 1004, 1006, 1007, 2004}

func bounded(size runproto.TerminalSize) (columns, rows int) {
	return min(max(int(size.Cols), 1), maxSide), min(max(int(size.Rows), 1), maxSide)
}

// relayAnswers drops answers that the command does not read, so that its output never waits for them.
func relayAnswers(from io.Reader, to io.Writer) {
	answers := make(chan []byte, 64)
	defer close(answers)
	go func() {
		for answer := range answers {
			_, _ = to.Write(answer) // the command may have ended
		}
	}()
	for buffer := make([]byte, 256); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		select {
		case answers <- bytes.Clone(buffer[:n]):
		default:
		}
	}
}

// adopt takes over what the user's terminal has said about itself.
func (s *Screen) adopt(terminal runproto.Terminal) {
	if colour := ansi.XParseColor(terminal.Foreground); colour != nil {
		s.emulator.SetDefaultForegroundColor(colour)
	}
	if colour := ansi.XParseColor(terminal.Background); colour != nil {
		s.emulator.SetDefaultBackgroundColor(colour)
	}
	s.keyboard.hasKitty = terminal.KittyKeyboard
}

// Write updates the model with the command's output.
func (s *Screen) Write(output []byte) (n int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.offset += int64(len(output))
	// A fault in the emulator may spoil a redraw, but must not end the run.
	defer func() {
		_ = recover()
		n, err = len(output), nil
	}()
	return s.emulator.Write(output)
}

// Close ends the answers.
func (s *Screen) Close() { s.emulator.InputPipe().(io.Closer).Close() }

// Resize changes the size of the model.
func (s *Screen) Resize(size runproto.TerminalSize) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.resize(size)
}

func (s *Screen) resize(size runproto.TerminalSize) {
	columns, rows := bounded(size)
	if columns == s.emulator.Width() && rows == s.emulator.Height() {
		return
	}
	// The emulator would cut off the last lines, where a terminal scrolls the first ones away.
	if cursor := s.emulator.CursorPosition(); cursor.Y >= rows && !s.emulator.IsAltScreen() {
		excess := cursor.Y - rows + 1
		for y := range cursor.Y + 1 {
			if y < excess {
				s.emulator.Scrollback().Push(s.line(y))
			}
			for x := 0; y < rows && x < s.emulator.Width(); x++ {
				if cell := s.emulator.CellAt(x, y+excess); cell != nil && cell.Width > 0 {
					s.emulator.SetCell(x, y, cell)
				}
			}
		}
	}
	s.emulator.Resize(columns, rows)
	s.margins = ""
}

func (s *Screen) line(y int) uv.Line {
	line := make(uv.Line, s.emulator.Width())
	for x := range line {
		line[x] = *s.emulator.CellAt(x, y)
	}
	return line
}

// Redraw fits the model to another terminal. It returns the output that makes that
// terminal show the screen, and how many bytes of the command's output this stands for.
func (s *Screen) Redraw(terminal runproto.Terminal) (output []byte, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopt(terminal)
	s.resize(terminal.Size)
	var out bytes.Buffer
	out.WriteString("\x1b[m")
	if s.emulator.IsAltScreen() {
		out.WriteString(s.keyboard.restore(false) + "\x1b[?1049h\x1b[H\x1b[2J")
	} else {
		// What the user's terminal shows now scrolls up, and is not overwritten.
		out.WriteString(strings.Repeat("\r\n", s.emulator.Height()) + "\x1b[H")
		for _, line := range s.emulator.Scrollback().Lines() {
			out.WriteString(line.Render() + "\x1b[m\r\n")
		}
	}
	for y := range s.emulator.Height() {
		if y > 0 {
			out.WriteString("\r\n")
		}
		out.WriteString(s.line(y).Render() + "\x1b[m")
	}
	out.WriteString(s.margins + s.keyboard.restore(s.emulator.IsAltScreen()))
	for _, mode := range restoredModes {
		if set, changed := s.modes[mode]; changed {
			fmt.Fprintf(&out, "\x1b[?%d%c", mode, map[bool]byte{true: 'h', false: 'l'}[set])
		}
	}
	cursor := s.emulator.CursorPosition()
	fmt.Fprintf(&out, "\x1b[%d;%dH", cursor.Y+1, cursor.X+1)
	return out.Bytes(), s.offset
}
