package screen

import (
	"fmt"

	uv "github.com/charmbracelet/ultraviolet"
	"github.com/charmbracelet/x/ansi"
)

// cursor is where and in which style the next character is drawn.
type cursor struct {
	uv.Position
	pen uv.Style
}

// restore returns the sequences that give a terminal this cursor.
func (c cursor) restore() string {
	return fmt.Sprintf("\x1b[%d;%dH%s", c.Y+1, c.X+1, setPen(c.pen))
}

func setPen(pen uv.Style) string { return "\x1b[m" + pen.String() }

func (s *Screen) cursor() cursor { return cursor{s.emulator.CursorPosition(), s.pen} }

// restoreCursor returns the sequences that give a terminal the model's cursor. After a
// character in the last column, the next one starts a new line. Only drawing that
// character again puts a terminal into this state.
func (s *Screen) restoreCursor() string {
	at, width, height := s.cursor(), s.emulator.Width(), s.emulator.Height()
	sequences := at.restore()
	if at.X < width-1 {
		return sequences
	}
	s.emulator.Resize(width+1, height) // the emulator shows that state only by moving into a new column
	if s.cursor().X == width {
		last := s.emulator.CellAt(at.X, at.Y)
		sequences = cursor{at.Position, last.Style}.restore() + last.Content + setPen(at.pen)
	}
	s.emulator.Resize(width, height)
	_, _ = s.emulator.WriteString(s.margins + sequences) // which resizing has lost
	return sequences
}

// trackCursor follows what the emulator knows of the cursor and does not tell. Each
// handler returns false, so that the emulator handles the sequence too.
func (s *Screen) trackCursor() {
	s.emulator.RegisterCsiHandler('m', func(parameters ansi.Params) bool {
		uv.ReadStyle(parameters, &s.pen)
		return false
	})
	s.emulator.RegisterCsiHandler(ansi.Command(0, ' ', 'q'), func(parameters ansi.Params) bool {
		shape, _, _ := parameters.Param(0, 0)
		s.shape = fmt.Sprintf("\x1b[%d q", shape)
		return false
	})
	s.emulator.RegisterEscHandler('7', func() bool {
		s.saved = s.cursor()
		return false
	})
	s.emulator.RegisterEscHandler('8', func() bool {
		s.pen = s.saved.pen
		return false
	})
}
