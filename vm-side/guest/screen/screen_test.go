package screen

import (
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/charmbracelet/x/ansi"

	"qubicle/qrexec-services/runproto"
)

func terminal(rows, columns uint16) runproto.Terminal {
	return runproto.Terminal{Size: runproto.TerminalSize{Rows: rows, Cols: columns}, Row: 1}
}

func TestARedrawMakesAnotherTerminalShowTheSame(t *testing.T) {
	pieces := []string{
		"a", "word ", "漢", "é", "\r\n", "\t", "\b", "\x1b[31m", "\x1b[1;48;2;1;2;3m", "\x1b[m", "\x1b[3;4H", "\x1b[2A", "\x1b[K", "\x1b[2J",
		"\x1b[L", "\x1b[2;4r", "\x1bM", "\x1b[?1049h", "\x1b[?1049l", "\x1b[?25l", "\x1b[?2004h", "\x1b[>1u", "\x1b[>4;2m",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var output string
		for range random.IntN(40) {
			output += pieces[random.IntN(len(pieces))]
		}
		original, other := New(terminal(5, 12), io.Discard), New(terminal(5, 12), io.Discard)
		_, _ = original.Write([]byte(output))
		redraw, offset := original.Redraw(terminal(5, 12))
		_, _ = other.Write(redraw)
		if got, want := describe(other), describe(original); got != want || offset != int64(len(output)) {
			t.Fatalf("after %q, at offset %d:\n%q\nwant\n%q", output, offset, got, want)
		}
		original.Close()
		other.Close()
	}
}

func describe(s *Screen) string {
	alternate := s.emulator.IsAltScreen()
	return fmt.Sprint(s.emulator.String(), s.emulator.CursorPosition(), alternate, s.modes[2004], s.margins, s.keyboard.restore(alternate))
}

func TestASmallerTerminalKeepsTheLastLines(t *testing.T) {
	s := New(terminal(10, 20), io.Discard)
	defer s.Close()
	_, _ = s.Write([]byte("1\r\n2\r\n3\r\n4\r\n5\r\nprompt"))
	redraw, _ := s.Redraw(terminal(3, 20))
	if got := strings.Join(strings.Fields(ansi.Strip(string(redraw))), " "); got != "1 2 3 4 5 prompt" || s.emulator.String() != "4\n5\nprompt" {
		t.Errorf("the redraw has %q, and the screen %q", got, s.emulator.String())
	}
}

func TestQuestionsThatNobodyReadsDoNotStallTheOutput(t *testing.T) {
	answers, input := io.Pipe()
	defer answers.Close()
	s := New(terminal(5, 12), input)
	defer s.Close()
	_, _ = s.Write([]byte("\x1b[3;4H" + strings.Repeat("\x1b[6n", 1000)))
	first := make([]byte, 6)
	if _, err := io.ReadFull(answers, first); err != nil || string(first) != "\x1b[3;4R" {
		t.Errorf("got %q and %v", first, err)
	}
}
