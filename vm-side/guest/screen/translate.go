package screen

import (
	"strings"
	"unicode/utf8"

	"qubicle/internal/escape"
)

// synonyms has sequences that the emulator lacks, and what it is given instead.
var synonyms = map[escape.Piece]string{
	{Kind: escape.Escape, Final: 'E'}:               "\r\x1bD",
	{Kind: escape.Control, Final: 's'}:              "\x1b7",
	{Kind: escape.Control, Final: 'u'}:              "\x1b8",
	{Kind: escape.Control, Body: "?47", Final: 'h'}: "\x1b[?1047h",
	{Kind: escape.Control, Body: "?47", Final: 'l'}: "\x1b[?1047l",
}

// translate appends a piece in a form that the emulator reads as a terminal does. Its own
// parser takes some bytes of UTF-8 for controls, and would end a title in the middle.
func translate(out []byte, p escape.Piece) []byte {
	switch {
	case p.Kind == escape.Character && p.Rune >= 0x80 && p.Rune < 0xa0: // a C1 control, which the host drops too
		return out
	case p.Kind == escape.Character:
		return utf8.AppendRune(out, p.Rune)
	case p.Kind == escape.String && (p.Body == "]10;?" || p.Body == "]11;?" || p.Body == "]12;?"): // a query for a colour
		return append(out, "\x1b"+p.Body+"\a"...)
	case p.Kind == escape.String: // no string draws anything
		return out
	case synonyms[p] != "":
		return append(out, synonyms[p]...)
	case p.Kind == escape.Escape:
		return append(out, "\x1b"+p.Body+string(p.Final)...)
	case p.Body == "0" && strings.IndexByte("@ABCDEFILMPSTXZabe", p.Final) >= 0: // a count of 0 means 1
		p.Body = ""
	}
	return append(out, "\x1b["+p.Body+string(p.Final)...)
}
