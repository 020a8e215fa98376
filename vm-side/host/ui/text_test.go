package ui

import (
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

var colour = regexp.MustCompile(`\x1b\[[0-9;:]*m`)

func noise(random *rand.Rand) string {
	pieces := []string{"a", " ", "\t", "\r", "\n", "\x1b", "[", "]", "31", "m", "H", "\x1b[1m", "\a", "\x7f", "\u009b", "\u202e", "\u0301", "漢", "👍", "\xff", `"`, "//", "func"}
	var text strings.Builder
	for range random.IntN(120) {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

func TestNoTextLeavesItsColumns(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		text, columns := noise(random), 2+random.IntN(60)
		lines := append(wrapWords(text, columns), clip(text, columns), colour.ReplaceAllString(palette(true).confine(text, columns), ""), palette(false).confine(text, columns))
		for _, line := range lines {
			if columnsOf(line) > columns || untrusted.Line(line) != line {
				t.Fatalf("%q became %q in %d columns", text, line, columns)
			}
		}
	}
}

func TestCodeIsShownWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 3000 {
		text, shown := noise(random), ""
		for _, line := range wrap(text, 20) {
			shown += colour.ReplaceAllString(palette(true).highlight("a.go", line), "")
		}
		if want := untrusted.Line(strings.ReplaceAll(text, "\t", "    ")); shown != want {
			t.Fatalf("%q was shown as %q", want, shown)
		}
	}
}

func TestCommentsNameTheirLines(t *testing.T) {
	patch := "index 1..2\n--- a/f\n+++ b/f\n@@ -7,3 +9,3 @@ func f() {\n kept\n--- old\n+++ new\n kept too\n\\ No newline at end of file"
	d := diffView{whole: []*file{{File: review.File{Path: "f", UntrustedLines: strings.Split(patch, "\n")}}}}
	d.layOut(80)
	var comments []store.Comment
	for _, l := range d.lines {
		if l.sign != 0 {
			l.place.Text = "why?"
			comments = append(comments, l.place)
		}
	}
	const want = "I have reviewed your changes. Two things.\n\nf:8 (a line that you removed)\n> -- old\nwhy?\n\nf:10\n> ++ new\nwhy?"
	if got := message("Two things.", comments[1:3]); got != want || len(comments) != 4 {
		t.Errorf("of %d lines, two give %q", len(comments), got)
	}
}
