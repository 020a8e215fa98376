package terminal

import (
	"strings"
	"testing"
)

// typeKeys returns what reaches the command, with our own actions in angle brackets.
func typeKeys(pieces ...string) string {
	var got, actions string
	r := keyReader{escape: func() { actions += "<stop>" }, detach: func() { actions += "<detach>" }}
	for _, piece := range pieces {
		got += string(r.read([]byte(piece)))
	}
	return got + string(r.flush()) + actions
}

func TestEscapeKeysAreFoundWhereverTheInputIsCut(t *testing.T) {
	for input, want := range map[string]string{
		"add\x1b[A\x1b":                      "add\x1b[A\x1b",
		"a\x1dd":                             "a<detach>",
		"a\x1dxd":                            "a\x1dxd",
		"\x1d":                               "\x1d",
		"a\x1d\x1d\x1db":                     "ab<stop>",
		"a\x1b[93;5u\x1b[100u":               "a<detach>",
		"a\x1b[93;69u\x1b[100;65u":           "a<detach>", // with Caps Lock
		"a\x1b[1098::93;5u\x1b[1074::100u":   "a<detach>", // on a Russian layout
		"a\x1b[93;5u\x1b[93;5:3u\x1b[100;1u": "a<detach>",
		"a\x1b[27;5;93~d":                    "a<detach>",
		"\x1b[93ud\x1b[93;3ud":               "\x1b[93ud\x1b[93;3ud", // ] alone, and with Alt
		"\x1d\x1b[100;5u":                    "\x1d\x1b[100;5u",
	} {
		for cut := range len(input) {
			if strings.HasSuffix(input[:cut], "\x1b") {
				continue // that is the Esc key, which must not wait
			}
			if got := typeKeys(input[:cut], input[cut:]); got != want {
				t.Errorf("%q, cut at %d: got %q, want %q", input, cut, got, want)
			}
		}
	}
}

func TestKeyboardModesPassAndAreReset(t *testing.T) {
	for input, want := range map[string][2]string{
		"\x1b[>1u":                    {"\x1b[>1u", "\x1b[<u"},
		"\x1b[>1u\x1b[<99u\x1b[<u":    {"\x1b[>1u\x1b[<u", ""}, // the user's own entries stay
		"\x1b[=5;1u":                  {"\x1b[>0u\x1b[=5;1u", "\x1b[<u"},
		"\x1b[?1049h\x1b[>1u":         {"\x1b[?1049h\x1b[>1u", "\x1b[<u\x1b[?1049l"},
		strings.Repeat("\x1b[>1u", 5): {strings.Repeat("\x1b[>1u", 4) + "\x1b[=1u", strings.Repeat("\x1b[<u", 4)},
		"\x1b[>4;2m":                  {"\x1b[>4;2m", "\x1b[>4m"},
		"\x1b[?1004h":                 {"\x1b[?1004h", "\x1b[?1004l"},
		// These ask a question, or change other keys.
		"\x1b[?u\x1b[>c\x1b[=c\x1b[>q\x1b[?4m\x1b[>1;2m\x1b[>1 u": {"", ""},
	} {
		var screen strings.Builder
		f := NewFilter(&screen, func(Query) {})
		f.Keyboard = true
		_, _ = f.Write([]byte(input))
		passed := screen.String()
		f.Close()
		if got := [2]string{passed, screen.String()[len(passed):]}; got != want {
			t.Errorf("%q: got %q, want %q", input, got, want)
		}
	}
}
