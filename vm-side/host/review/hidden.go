package review

import (
	"bufio"
	"bytes"
	"hash/maphash"
	"io"
	"unicode"
	"unicode/utf8"

	"qubicle/internal/untrusted"
)

const (
	// binaryPrefix is how many bytes git searches for a NUL to decide that a file is binary.
	binaryPrefix = 8000
	// largestShown is the size above which diffs treat a text file as binary.
	largestShown = 64 << 20
	// maxSuspects limits memory use. A file with more suspect lines always counts as having a
	// new one.
	maxSuspects = 10_000
)

// text describes the content of one file.
type text struct {
	binary, huge bool
	disguise     disguise
	// suspects are the lines that hold a hidden character.
	suspects []suspect
}

type suspect struct {
	hash   uint64
	line   int
	hidden rune
}

// scanner finds hidden characters. Its random seed keeps a guest from crafting a new line
// with the same hash as an old one.
type scanner struct {
	seed   maphash.Seed
	reader *bufio.Reader
}

func newScanner() scanner { return scanner{maphash.MakeSeed(), bufio.NewReaderSize(nil, 64<<10)} }

func (s scanner) scan(content io.Reader) (text, error) {
	counted := &io.LimitedReader{R: content, N: largestShown + 1}
	s.reader.Reset(counted)
	start, _ := s.reader.Peek(binaryPrefix) // an error shows again below
	t := text{binary: bytes.IndexByte(start, 0) >= 0}
	if t.binary {
		var err error
		t.disguise, err = examine(start, s.reader)
		return t, err
	}
	var hash maphash.Hash
	hash.SetSeed(s.seed)
	current, previous := suspect{line: 1, hidden: -1}, rune(-1)
	for len(t.suspects) <= maxSuspects {
		r, _, err := s.reader.ReadRune()
		if err != nil && err != io.EOF {
			return t, err
		}
		if current.hidden < 0 {
			switch {
			case err == nil && previous == '\r' && r != '\n':
				current.hidden = '\r' // without a newline, it lets later text overwrite the line
			case err == nil && hidden(previous, r):
				current.hidden = r
			}
		}
		previous = r
		if err == nil && r != '\n' {
			var encoded [utf8.UTFMax]byte
			_, _ = hash.Write(encoded[:utf8.EncodeRune(encoded[:], r)])
			continue
		}
		current.hash = hash.Sum64()
		if current.hidden >= 0 {
			t.suspects = append(t.suspects, current)
		}
		if err == io.EOF {
			break
		}
		current = suspect{line: current.line + 1, hidden: -1}
		hash.Reset()
	}
	t.huge = counted.N == 0
	return t, nil
}

// hidden reports whether r could make code read differently from how it runs.
func hidden(previous, r rune) bool {
	const byteOrderMark, nonJoiner, joiner, textStyle, emojiStyle = 0xfeff, 0x200c, 0x200d, 0xfe0e, 0xfe0f
	switch r {
	case '\t', '\n', '\r', '\f':
		return false
	case byteOrderMark:
		return previous != -1
	case joiner, nonJoiner, textStyle, emojiStyle:
		// Emoji and several scripts need one of these after a character of theirs.
		return previous < utf8.RuneSelf || !untrusted.Visible(previous) && (previous != emojiStyle || r != joiner)
	}
	return unicode.IsControl(r) || r >= utf8.RuneSelf && untrusted.Invisible(r)
}

// firstNew returns the first suspect line that before did not have.
func (t text) firstNew(before text) (suspect, bool) {
	old := map[uint64]int{}
	for _, s := range before.suspects {
		old[s.hash]++
	}
	for i, s := range t.suspects {
		old[s.hash]--
		if old[s.hash] < 0 || i == maxSuspects {
			return s, true
		}
	}
	return suspect{}, false
}
