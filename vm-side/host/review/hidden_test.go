package review

import (
	"bufio"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"qubicle/internal/untrusted"
)

func TestOnlyNewHiddenCharactersCount(t *testing.T) {
	for _, c := range []struct {
		before, after string
		line          int
	}{
		{"", "a\r\nb\tc\f\n", 0},
		{"", "\ufeffcaf\xe9 👨\u200d👩 ❤\ufe0f\u200d🔥 می\u200cخواهم", 0},
		{"a\u202e\n", "new\na\u202e\n", 0},
		{"a\u202e\n", "a\u202e\na\u202e\n", 2},
		{"a\u202e\n", "b\u202e\n", 1},
		{"", "ok\nx\u200dy", 2},
		{"", "é\u200d\u200d", 1},
		{"", "a\ufeff", 1},
		{"", "\n\n\U000e0041", 3},
		{"", "\x1b[8m", 1},
		{"", strings.Repeat("x", binaryPrefix) + "\x00", 1},
	} {
		s := newScanner()
		before, _ := s.scan(strings.NewReader(c.before))
		after, _ := s.scan(strings.NewReader(c.after))
		if found, _ := after.firstNew(before); found.line != c.line {
			t.Errorf("%.40q after %q: line %d, want %d", c.after, c.before, found.line, c.line)
		}
	}
}

func FuzzBidiIsNeverMissedNorShown(f *testing.F) {
	f.Add("@@ -1 +1 @@\n+a\x1b[2J\r\n", "\xe2\x80")
	f.Fuzz(func(t *testing.T, head, tail string) {
		content := head + "\u202e" + tail
		scanned, err := newScanner().scan(iotest.OneByteReader(strings.NewReader(content)))
		if _, found := scanned.firstNew(text{}); err != nil || !found && !scanned.binary {
			t.Errorf("missed in %q: %v", content, err)
		}
		var shown strings.Builder
		err = Render(&shown, bufio.NewReader(strings.NewReader(content)), false)
		if err != nil || !utf8.ValidString(shown.String()) || shown.String() != untrusted.Text(content) {
			t.Errorf("%q was shown as %q: %v", content, &shown, err)
		}
	})
}
