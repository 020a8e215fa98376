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

	"qubicle/internal/escape"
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
	splitter escape.Splitter
	emulator *vt.Emulator
	// offset counts the bytes that have been written.
	offset int64
	// modes has the private modes that the command has set or reset.
	modes map[int]bool
	// margins and shape are the last sequences that set the scrolling region and the cursor's shape.
	margins, shape string
	pen            uv.Style
	saved          cursor
	// covered is the main screen as it was when the alternate one took its place.
	covered  picture
	keyboard keyboard
	status
}

// picture is what one of the two screens shows.
type picture struct {
	lines  []string
	cursor cursor
}

// New returns the model of a terminal. Answers to the command's queries go to input.
func New(terminal runproto.Terminal, input io.Writer) *Screen {
	s := &Screen{emulator: vt.NewEmulator(bounded(terminal.Size)), modes: map[int]bool{}}
	s.emulator.SetScrollbackSize(scrollbackLines)
	s.emulator.SetCallbacks(vt.Callbacks{
		EnableMode:  func(mode ansi.Mode) { s.noteMode(mode, true) },
		DisableMode: func(mode ansi.Mode) { s.noteMode(mode, false) },
		AltScreen: func(on bool) {
			if !on {
				s.pen = s.covered.cursor.pen
			}
		},
	})
	s.emulator.RegisterCsiHandler(ansi.Command('?', 0, 'h'), func(parameters ansi.Params) bool {
		if !s.emulator.IsAltScreen() && (slices.Contains(parameters, 1047) || slices.Contains(parameters, 1049)) {
			s.covered = s.picture()
		}
		return false
	})
	s.emulator.RegisterCsiHandler('J', func(parameters ansi.Params) bool {
		const scrollback = 3 // for which the emulator would erase the screen too
		what, _, _ := parameters.Param(0, 0)
		if what == scrollback {
			s.emulator.ClearScrollback()
		}
		return what == scrollback
	})
	s.emulator.RegisterCsiHandler('r', func(parameters ansi.Params) bool {
		top, _, _ := parameters.Param(0, 0)
		bottom, _, _ := parameters.Param(1, 0)
		s.margins = fmt.Sprintf("\x1b[%d;%dr", top, bottom)
		return false // so that the emulator handles it too
	})
	s.trackCursor()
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

// mouseModes exclude each other, and resetting any of them turns the mouse off.
var mouseModes = []int{1000, 1002, 1003}

func (s *Screen) noteMode(mode ansi.Mode, set bool) {
	private, ok := mode.(ansi.DECMode)
	if !ok || !slices.Contains(restoredModes, int(private)) {
		return
	}
	if slices.Contains(mouseModes, int(private)) {
		for _, other := range mouseModes {
			delete(s.modes, other)
		}
	}
	s.modes[int(private)] = set
}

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
	translated := make([]byte, 0, len(output))
	s.splitter.Split(output, func(piece escape.Piece) {
		s.noteStatus(piece)
		translated = translate(translated, piece)
	})
	s.wakeViewers()
	return s.emulator.Write(translated)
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

func (s *Screen) picture() picture {
	p := picture{cursor: s.cursor()}
	for y := range s.emulator.Height() {
		p.lines = append(p.lines, s.line(y).Render())
	}
	return p
}

// Redraw fits the model to another terminal. It returns the output that makes that
// terminal show the screen, and how many bytes of the command's output this stands for.
func (s *Screen) Redraw(terminal runproto.Terminal) (output []byte, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopt(terminal)
	s.resize(terminal.Size)
	var out bytes.Buffer
	// What the user's terminal shows now scrolls up, and is not overwritten.
	out.WriteString("\x1b[m" + strings.Repeat("\r\n", s.emulator.Height()) + "\x1b[H")
	for _, line := range s.emulator.Scrollback().Lines() {
		out.WriteString(line.Render() + "\r\n")
	}
	if s.emulator.IsAltScreen() {
		out.WriteString(strings.Join(s.covered.lines, "\r\n") + s.covered.cursor.restore())
		out.WriteString(s.keyboard.restore(false) + "\x1b[?1049h\x1b[m\x1b[H\x1b[2J")
	}
	out.WriteString(strings.Join(s.picture().lines, "\r\n"))
	out.WriteString(s.margins + s.shape + s.keyboard.restore(s.emulator.IsAltScreen()))
	for _, mode := range restoredModes {
		if set, changed := s.modes[mode]; changed {
			fmt.Fprintf(&out, "\x1b[?%d%c", mode, map[bool]byte{true: 'h', false: 'l'}[set])
		}
	}
	if s.saved != (cursor{}) {
		out.WriteString(s.saved.restore() + "\x1b7")
	}
	// The command's next output may be the rest of a sequence or a character.
	out.WriteString(s.restoreCursor() + s.splitter.Unfinished())
	return out.Bytes(), s.offset
}
