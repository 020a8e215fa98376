package escape

import (
	"slices"
	"strings"
	"testing"
)

func split(s *Splitter, output string) (pieces []Piece) {
	s.Split([]byte(output), func(p Piece) { pieces = append(pieces, p) })
	return pieces
}

var examples = map[string][]Piece{
	"✳\x9b\r":          {{Rune: '✳'}, {Rune: '\ufffd'}, {Rune: '\r'}},
	"\x1b(B\x1b[?25h":  {{Kind: Escape, Body: "(", Final: 'B'}, {Kind: Control, Body: "?25", Final: 'h'}},
	"\x1b]0;✳\a":       {{Kind: String, Body: "]0;✳", Final: '\a'}},
	"\x1b_✳\x1b\\":     {{Kind: String, Body: "_✳", Final: 0x1b}, {Kind: Escape, Final: '\\'}},
	"\x1b[1\x1b[2\x00": {{Rune: 0}},
	"\x1b[" + strings.Repeat("1", MaxBody) + "ma": {{Rune: 'a'}},
}

func TestSplit(t *testing.T) {
	for output, want := range examples {
		if got := split(&Splitter{}, output); !slices.Equal(got, want) {
			t.Errorf("%q gives %+v, want %+v", output, got, want)
		}
	}
}

func FuzzAnotherSplitterCanTakeOver(f *testing.F) {
	for output := range examples {
		for at := range len(output) {
			f.Add(output[:at], output[at:])
		}
	}
	f.Fuzz(func(t *testing.T, before, rest string) {
		var first Splitter
		got := split(&first, before)
		got = append(got, split(&Splitter{}, first.Unfinished()+rest)...)
		if want := split(&Splitter{}, before+rest); !slices.Equal(got, want) {
			t.Errorf("%q and %q give %+v, want %+v", before, rest, got, want)
		}
	})
}
