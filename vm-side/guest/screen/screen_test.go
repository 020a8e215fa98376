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
		"a", "word ", "0123456789ab", "漢", "é", "\r\n", "\t", "\b", "\x1b[31m", "\x1b[1;48;2;1;2;3m", "\x1b[m", "\x1b[3;4H", "\x1b[2A", "\x1b[K", "\x1b[2J",
		"\x1b[L", "\x1b[2;4r", "\x1bM", "\x1b[?1049h", "\x1b[?1049l", "\x1b[?25l", "\x1b[?2004h", "\x1b[>1u", "\x1b[>4;2m", "\x1b]0;✳ title\a",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var output string
		for range random.IntN(40) {
			output += pieces[random.IntN(len(pieces))]
		}
		checkAttaching(t, output, len(output))
	}
}

func TestARedrawKeepsWhatLaterOutputDependsOn(t *testing.T) {
	for _, output := range []string{
		"a\x1b]0;✳ title\a\x1b[31m漢b",        // the rest of a sequence or a character, and the pen
		"0123456789a\x1b[1mb\x1b[mc",         // a full line
		"\x1b[32ma\x1b7\x1b[m\r\nb\x1b8c",    // the saved cursor
		"a\r\nb\x1b[?1049hcover\x1b[?1049lc", // the main screen
		"\x1b[?1049h\x1b[31m\x1b[?1049la",    // and its pen
		"\x1b[5 q",
	} {
		for at := range len(output) + 1 {
			checkAttaching(t, output, at)
		}
	}
}

// checkAttaching has a terminal attach at that byte of the output, and get the rest after the redraw.
func checkAttaching(t *testing.T, output string, at int) {
	t.Helper()
	original := after(output[:at])
	redraw, offset := original.Redraw(terminal(5, 12))
	_, _ = original.Write([]byte(output[at:]))
	want := describe(after(output))
	for _, s := range []*Screen{original, after(string(redraw), output[at:])} {
		if got := describe(s); got != want || offset != int64(at) {
			t.Fatalf("%q, a redraw at offset %d, and %q:\n%q\nwant\n%q", output[:at], offset, output[at:], got, want)
		}
	}
}

// after returns a small screen that has had these writes.
func after(writes ...string) *Screen {
	s := New(terminal(5, 12), io.Discard)
	s.Close()
	for _, output := range writes {
		_, _ = s.Write([]byte(output))
	}
	return s
}

func describe(s *Screen) string {
	alternate := s.emulator.IsAltScreen()
	return fmt.Sprint(s.picture(), alternate, s.modes[2004], s.margins, s.shape, s.keyboard.restore(alternate))
}

func TestStringsDrawNothing(t *testing.T) {
	// Between them, these characters have every byte that is also a C1 control.
	text := "✳"
	for r := 'Ѐ'; r <= 'П'; r++ {
		text += string(r)
	}
	for _, start := range []string{"]0;", "]8;;", "P", "P1$r", "_", "^", "X", "k"} {
		output := "a\x1b" + start + text + "\x1b\\b"
		for at := range len(output) {
			if got := strings.TrimSpace(after(output[:at], output[at:]).emulator.String()); got != "ab" {
				t.Fatalf("%q and %q draw %q", output[:at], output[at:], got)
			}
		}
	}
}

func TestTheModelDrawsAsATerminalDoes(t *testing.T) {
	for output, want := range map[string]string{
		"a\x1b[sbc\x1b[ud":         "adc",
		"a\x1b[3Jb":                "ab",
		"a\x1bEb":                  "a\nb",
		"a\x1b[0Cb":                "a b",
		"a\x1b[?47hb\x1b[?47l":     "a",
		"a\x9bb\x90c\u009dd":       "a\ufffdb\ufffdcd",
		"a\xe2\x1b[mb":             "ab",
		"\x1b[1;9ra\x1b[Hb\x1b[Lc": "c\nb",
	} {
		if got := strings.TrimSpace(after(output).emulator.String()); got != want {
			t.Errorf("%q draws %q, want %q", output, got, want)
		}
	}
}

func TestARedrawLeavesTheMouseOn(t *testing.T) {
	redraw, _ := after("\x1b[?1003l\x1b[?1000h\x1b[?1002h").Redraw(terminal(5, 12))
	if !strings.Contains(string(redraw), "\x1b[?1002h") || strings.Contains(string(redraw), "\x1b[?1003l") {
		t.Errorf("the redraw is %q", redraw)
	}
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
