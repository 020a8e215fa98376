package terminal

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

func filter(pieces ...string) (out, closing string) {
	var screen strings.Builder
	f := NewFilter(&screen, func(Query) {})
	for _, piece := range pieces {
		_, _ = f.Write([]byte(piece))
	}
	out = screen.String()
	f.Close()
	return out, screen.String()[len(out):]
}

var drawing = []string{
	"é✓😀\t\b\r\n", "\x1b[1;38;2;1;2;3m", "\x1b[4:3m", "\x1b[10;20H", "\x1b[2J", "\x1b[K", "\x1b[?1049h", "\x1b[?2004h", "\x1b[2;9r",
	"\x1b7\x1b8\x1bM", "\x1b(0", "\x1b[5 q",
}

var steering = []string{
	"\x1b]52;c;ZXZpbA==\a", "\x1b]0;title\x1b\\", "\x1bktitle\x1b\\", "\x1b]8;;https://example.com\a", "\x1bP$q\"p\x1b\\", "\x1b_Ga=q\x1b\\",
	"\x1b[6n", "\x1b[c", "\x1b[>c", "\x1b[21t", "\x1b[?u", "\x1b[?2004$p", "\x1b[>0q", "\x1bZ", "\x05", "\x1b[?1004h", "\x1b[5i", "\x1b[3J",
	"\x1b]0;✳ title\a", "\x1b_✳ Лх\x1b\\", "\x1b]0;" + strings.Repeat("✳", 500) + "\a",
	"\x1bc", "\u009b", "\u009d", "\x0e", "\x1b[1;1;1;1;1T", "\x1b[12l", "\x1b[" + strings.Repeat("1", 500) + "m",
}

func TestDrawingPassesAndSteeringDoesNot(t *testing.T) {
	for _, sequence := range drawing {
		if out, _ := filter(sequence); out != sequence {
			t.Errorf("%q became %q", sequence, out)
		}
	}
	for _, sequence := range steering {
		if out, _ := filter("a" + sequence + "b"); out != "ab" {
			t.Errorf("%q became %q", sequence, out)
		}
	}
}

func TestCloseUndoesOnlyWhatIsLeft(t *testing.T) {
	for input, want := range map[string]string{
		"a\nb\n\x1b[2A>": "\r\n\x1b[J",
		"line\n":         "", "prompt": "\r\n", "\x1b[?25l\x1b[?25h": "", "\x1b[?1000;1004;7h": "\x1b[?1000l", "\x1b[8m\x1b(0": "\x1b(B\x1b[0m",
	} {
		if _, closing := filter(input); closing != want {
			t.Errorf("after %q: %q, want %q", input, closing, want)
		}
	}
}

func FuzzFilter(f *testing.F) {
	for _, seed := range append(drawing, steering...) {
		f.Add(seed, uint8(2))
	}
	harmless := regexp.MustCompile(`^([^\x00-\x1f\x7f-\x9f]|[\a\x08\t\r\n]|\x1b([78DEM=>]|\([B0]|\[([0-9;:]*m|[0-9;]*[@A-MPSTXZ\x60abdefrsu]|\??[0-9]+[hl]|[0-6] q)))*$`)
	f.Fuzz(func(t *testing.T, input string, cut uint8) {
		out, _ := filter(input)
		if !utf8.ValidString(out) || !harmless.MatchString(out) {
			t.Errorf("%q became %q", input, out)
		}
		at := min(int(cut), len(input))
		if split, _ := filter(input[:at], input[at:]); split != out {
			t.Errorf("%q gives %q whole and %q when cut at %d", input, out, split, at)
		}
	})
}
