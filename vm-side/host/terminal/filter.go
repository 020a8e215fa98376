package terminal

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"qubicle/internal/escape"
)

// privateModes are the DEC modes that a guest may switch, each with the state
// that it is left in. None makes the terminal answer, save to the person's own
// mouse and paste.
var privateModes = map[string]bool{
	"1": false, "7": true, "12": false, "25": true, // cursor keys, wrap, blink, cursor
	"47": false, "1047": false, "1049": false, // alternate screen
	"1000": false, "1002": false, "1003": false, "1006": false, "1007": false, // mouse
	"1004": false,                // focus reports
	"2004": false, "2026": false, // bracketed paste, synchronised drawing
}

// Filter passes text, colours, cursor movement and erasing to a terminal, and
// drops every other sequence: no clipboard, no title, and no question, because
// a terminal answers by typing. It writes only whole sequences, so that two
// writers cannot assemble a forbidden one between them.
type Filter struct {
	// Keyboard lets the command switch the keyboard protocols and focus reports. It is
	// for a terminal whose keys go to that command. NoMouse drops the mouse modes.
	Keyboard, NoMouse bool

	mu       sync.Mutex
	terminal io.Writer
	answer   func(query Query)
	splitter escape.Splitter
	undo     map[string]string // what the guest changed, and how to change it back
	midLine  bool
	// movedUp is set if the guest may have left text below the cursor.
	movedUp  bool
	closed   bool
	keyboard keyboardModes
}

// Query is a question that programs wait to have answered.
type Query int

// The questions that a Filter reports in place of passing them on.
const (
	CursorPosition Query = iota
	Status
	Attributes
)

// NewFilter returns a Filter that writes to terminal and reports questions to answer.
func NewFilter(terminal io.Writer, answer func(Query)) *Filter {
	return &Filter{terminal: terminal, answer: answer, undo: map[string]string{}}
}

func (f *Filter) Write(untrustedOutput []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return 0, io.ErrClosedPipe
	}
	out := make([]byte, 0, len(untrustedOutput))
	f.splitter.Split(untrustedOutput, func(untrustedPiece escape.Piece) {
		switch untrustedPiece.Kind {
		case escape.Character:
			out = f.appendCharacter(out, untrustedPiece.Rune)
		case escape.Escape:
			out = append(out, f.escapeSequence(untrustedPiece.Body+string(untrustedPiece.Final))...)
		case escape.Control:
			out = append(out, f.controlSequence(untrustedPiece.Body, untrustedPiece.Final)...)
		case escape.String: // none passes
		}
	})
	if _, err := f.terminal.Write(out); err != nil {
		return 0, err
	}
	return len(untrustedOutput), nil
}

// Close undoes what the guest changed, ends its last line, and erases what it drew below that.
func (f *Filter) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.closed {
		return nil
	}
	f.closed = true
	var out strings.Builder
	out.WriteString(f.keyboard.resetAlternate())
	for _, name := range slices.Sorted(maps.Keys(f.undo)) {
		out.WriteString(f.undo[name])
	}
	out.WriteString(f.keyboard.resetMain())
	if f.midLine {
		out.WriteString("\r\n")
	}
	if f.movedUp {
		out.WriteString("\x1b[J")
	}
	_, err := io.WriteString(f.terminal, out.String())
	return err
}

func (f *Filter) appendCharacter(out []byte, r rune) []byte {
	switch {
	case r == '\n':
		f.midLine = false
	case r >= ' ' && r <= '~' || r >= 0xa0:
		f.midLine = true
	case !strings.ContainsRune("\a\b\t\r", r):
		return out
	}
	return utf8.AppendRune(out, r)
}

func (f *Filter) escapeSequence(body string) string {
	switch body {
	case "7", "8", "D", "E", "M", ">", "(B": // save and restore, index, plain keypad and letters
	case "=":
		f.undo["keypad"] = "\x1b>"
	case "(0":
		f.undo["letters"] = "\x1b(B"
	default:
		return ""
	}
	return "\x1b" + body
}

func (f *Filter) controlSequence(parameters string, final byte) string {
	numeric := strings.Trim(parameters, "0123456789;") == ""
	switch whole := parameters + string(final); {
	case whole == "6n":
		f.answer(CursorPosition)
		return ""
	case whole == "5n":
		f.answer(Status)
		return ""
	case whole == "c" || whole == "0c":
		f.answer(Attributes)
		return ""
	case strings.HasPrefix(parameters, "?") && (final == 'h' || final == 'l'):
		return f.switchModes(strings.Split(parameters[1:], ";"), final)
	case f.Keyboard && strings.ContainsAny(whole[:1], "<=>"):
		return f.keyboard.filter(parameters, final)
	case final == 'm' && strings.Trim(parameters, "0123456789;:") == "":
		f.undo["style"] = "\x1b[0m"
	case final == 'r' && numeric:
		f.undo["margins"] = "\x1b7\x1b[r\x1b8"
	case final == 'J' && slices.Contains([]string{"", "0", "1", "2"}, parameters): // 3 would erase the scrollback
	case numeric && strings.IndexByte("@ABCDEFGHIKLMPSXZ`abdef", final) >= 0:
		f.movedUp = f.movedUp || strings.IndexByte("AFHdf", final) >= 0
	case final == 'T' && numeric && !strings.Contains(parameters, ";"): // with more, it is mouse tracking
	case whole == "s" || whole == "u" || whole == "4l":
	case whole == "4h":
		f.undo["insert"] = "\x1b[4l"
	case len(whole) == 3 && whole[0] >= '0' && whole[0] <= '6' && whole[1:] == " q":
		f.undo["cursor"] = "\x1b[0 q"
	default:
		return ""
	}
	return "\x1b[" + parameters + string(final)
}

func (f *Filter) switchModes(modes []string, final byte) string {
	var out strings.Builder
	for _, mode := range modes {
		normallyOn, allowed := privateModes[mode]
		if !allowed || mode == "1004" && !f.Keyboard || strings.HasPrefix(mode, "100") && f.NoMouse {
			continue
		}
		if mode == "47" || mode == "1047" || mode == "1049" {
			f.keyboard.onAlternate = final == 'h'
		}
		normal := byte('l')
		if normallyOn {
			normal = 'h'
		}
		delete(f.undo, "?"+mode)
		if final != normal {
			f.undo["?"+mode] = fmt.Sprintf("\x1b[?%s%c", mode, normal)
		}
		fmt.Fprintf(&out, "\x1b[?%s%c", mode, final)
	}
	return out.String()
}
