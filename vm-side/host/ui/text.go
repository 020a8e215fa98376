package ui

import (
	"strings"
	"unicode"

	"golang.org/x/text/width"

	"qubicle/internal/escape"
	"qubicle/internal/untrusted"
)

// The styles, as parameters of the sequence that selects them.
const (
	bold, reverse                    = "1", "7"
	red, green, yellow, violet, cyan = "31", "32", "33", "35", "36"
)

// palette is set if the user wants colours. Bold and reverse video are always used.
type palette bool

func (p palette) paint(style, text string) string {
	if style == "" || text == "" || !bool(p) && style != bold && style != reverse {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[m"
}

// cells returns how many columns a character most likely takes.
func cells(r rune) int {
	if r <= unicode.MaxASCII {
		return 1
	} else if unicode.In(r, unicode.Mn, unicode.Me) {
		return 0
	} else if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

// mostCells returns how many it may take on any terminal.
func mostCells(r rune) int { return min(int(r)/unicode.MaxASCII+1, 2) }

// cut splits plain text after at most columns.
func cut(text string, columns int, cells func(rune) int) (head, rest string) {
	for i, r := range text {
		columns -= cells(r)
		if columns < 0 {
			return text[:i], text[i:]
		}
	}
	return text, ""
}

// clip makes any text one safe line of at most columns.
func clip(untrustedText string, columns int) string {
	text := untrusted.Line(strings.ReplaceAll(untrustedText, "\t", "    "))
	if _, rest := cut(text, columns, cells); rest != "" {
		text, _ = cut(text, columns-1, cells)
		text += "…"
	}
	return text
}

func columnsOf(text string) (total int) {
	for _, r := range text {
		total += cells(r)
	}
	return total
}

// fill is clip with spaces up to columns.
func fill(text string, columns int) string {
	text = clip(text, columns)
	return text + strings.Repeat(" ", max(columns-columnsOf(text), 0))
}

// wrap makes any line safe, and breaks it so that no terminal can hide a part of it.
func wrap(untrustedLine string, columns int) (lines []string) {
	for rest := untrusted.Line(strings.ReplaceAll(untrustedLine, "\t", "    ")); lines == nil || rest != ""; {
		var line string
		line, rest = cut(rest, max(columns, 2), mostCells)
		lines = append(lines, line)
	}
	return lines
}

// wrapWords is wrap for prose of several lines.
func wrapWords(text string, columns int) (lines []string) {
	for line := range strings.SplitSeq(text, "\n") {
		for {
			head, rest := cut(line, columns, mostCells)
			space := strings.LastIndexByte(head, ' ')
			if rest == "" || space < columns/2 {
				break
			}
			lines, line = append(lines, wrap(line[:space], columns)...), line[space+1:]
		}
		lines = append(lines, wrap(line, columns)...)
	}
	return lines
}

// confine returns what may be shown of a line of a guest's screen: visible characters, up to columns, and their colours.
func (p palette) confine(untrustedLine string, columns int) string {
	var out strings.Builder
	room := 40 * columns // bytes, since marks and colours take no column
	new(escape.Splitter).Split([]byte(untrustedLine), func(piece escape.Piece) {
		switch {
		case columns <= 0 || out.Len() > room:
		case piece.Kind == escape.Character && untrusted.Visible(piece.Rune):
			columns -= cells(piece.Rune)
			if columns >= 0 {
				out.WriteRune(piece.Rune)
			}
		case piece.Kind == escape.Character && unicode.IsSpace(piece.Rune):
			columns--
			out.WriteByte(' ')
		case piece.Kind == escape.Control && piece.Final == 'm' && strings.Trim(piece.Body, "0123456789;:") == "" && bool(p):
			out.WriteString("\x1b[" + piece.Body + "m")
		}
	})
	return out.String()
}

// padded returns exactly height lines.
func padded(lines []string, height int) []string {
	return append(lines[:min(len(lines), height):min(len(lines), height)], make([]string, max(height-len(lines), 0))...)
}

// rule returns a line across the screen, with a title.
func (a *app) rule(title string) string {
	title = clip("── "+title+" ", a.width)
	return a.paint(bold, title) + strings.Repeat("─", max(a.width-columnsOf(title), 0))
}

// scrolled returns the first of height lines to show, so that the line at is among them.
func scrolled(top, at, height, total int) int {
	return max(min(min(max(top, at-height+1), at), total-height), 0)
}
