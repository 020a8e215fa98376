// Package escape splits a program's output into characters and escape sequences. The
// host's filter and the guest's model of the screen both use it, so they agree on what is text.
//
// The output is UTF-8, so no byte above 0x7F begins or ends a sequence.
package escape

import (
	"strings"
	"unicode/utf8"
)

// MaxBody is longer than the body of any real control sequence or query.
const MaxBody = 128

// Kind is a kind of Piece.
type Kind int

// The kinds of pieces.
const (
	Character Kind = iota // a control character too; a byte that is not UTF-8 is U+FFFD
	Escape                // ESC Body Final
	Control               // ESC [ Body Final
	String                // ESC Body and a terminator: OSC, DCS, APC, PM, SOS or a title for screen(1)
)

// Piece is one character or one whole sequence.
type Piece struct {
	Kind  Kind
	Rune  rune
	Body  string
	Final byte
}

// A Splitter holds the unfinished piece between one write and the next.
type Splitter struct {
	kind    Kind
	pending []byte
}

// Split calls yield with each piece that output completes. It cuts a string that is too
// long, and leaves out any other sequence that is too long or broken off.
func (s *Splitter) Split(output []byte, yield func(Piece)) {
	for _, b := range output {
		s.step(b, yield)
	}
}

// Unfinished returns the output that brings a new Splitter to where s is.
func (s *Splitter) Unfinished() string {
	return [...]string{Character: "", Escape: "\x1b", Control: "\x1b[", String: "\x1b"}[s.kind] + string(s.pending)
}

func (s *Splitter) step(b byte, yield func(Piece)) {
	const esc, bell, cancel, substitute = 0x1b, 0x07, 0x18, 0x1a
	switch {
	// A newline ends a string too, so one stray byte cannot swallow all later output.
	case s.kind == String && (b == esc || b == bell || b == cancel || b == substitute || b == '\n'):
		s.finish(b, yield)
		if b == esc {
			s.begin(Escape)
		}
	case b == esc:
		s.begin(Escape)
	case s.kind == Character:
		s.character(b, yield)
	case s.kind != String && (b < ' ' || b > '~'):
		s.begin(Character)
		s.character(b, yield)
	case s.kind == Escape && len(s.pending) == 0 && b == '[':
		s.kind = Control
	case s.kind == Escape && len(s.pending) == 0 && strings.IndexByte("]P_^Xk", b) >= 0:
		s.kind, s.pending = String, append(s.pending, b)
	case s.kind == Escape && b >= '0', s.kind == Control && b >= '@':
		s.finish(b, yield)
	case len(s.pending) < MaxBody:
		s.pending = append(s.pending, b)
	}
}

func (s *Splitter) begin(kind Kind) { s.kind, s.pending = kind, s.pending[:0] }

func (s *Splitter) finish(final byte, yield func(Piece)) {
	if len(s.pending) < MaxBody || s.kind == String {
		yield(Piece{Kind: s.kind, Body: string(s.pending), Final: final})
	}
	s.begin(Character)
}

func (s *Splitter) character(b byte, yield func(Piece)) {
	s.pending = append(s.pending, b)
	for len(s.pending) > 0 && utf8.FullRune(s.pending) {
		r, size := utf8.DecodeRune(s.pending)
		s.pending = s.pending[:copy(s.pending, s.pending[size:])]
		yield(Piece{Kind: Character, Rune: r})
	}
}
