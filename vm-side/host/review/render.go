package review

import (
	"bufio"
	"io"
	"strings"
	"unicode/utf8"

	"qubicle/internal/untrusted"
)

const (
	bold, red, green, cyan = "\x1b[1m", "\x1b[31m", "\x1b[32m", "\x1b[36m"
	reverse, unreverse     = "\x1b[7m", "\x1b[27m"
	plain                  = "\x1b[m"
)

// Render writes a patch for a terminal. Every character that would not show is
// escaped, in reverse video, so the only control sequences are our colours.
func Render(w io.Writer, untrustedPatch *bufio.Reader, colour bool) error {
	out := bufio.NewWriter(w)
	paint := func(sequence string) {
		if colour {
			out.WriteString(sequence)
		}
	}
	for inHunk, lineStart := false, true; ; {
		next, err := untrustedPatch.Peek(1)
		if err == io.EOF {
			return out.Flush()
		} else if err != nil {
			return err
		}
		if lineStart {
			// In a hunk every line has a prefix, so content cannot pass for a header.
			inHunk = next[0] == '@' || inHunk && strings.IndexByte(`+- \`, next[0]) >= 0
			if inHunk {
				paint(map[byte]string{'@': cyan, '+': green, '-': red}[next[0]])
			} else {
				paint(bold)
			}
		}
		next, _ = untrustedPatch.Peek(utf8.UTFMax)
		r, size := utf8.DecodeRune(next)
		character := string(next[:size])
		_, _ = untrustedPatch.Discard(size)
		lineStart = r == '\n'
		if lineStart {
			paint(plain)
		}
		if r == '\n' || r == '\t' || untrusted.Visible(r) && (r != utf8.RuneError || size > 1) {
			_, err = out.WriteString(character)
		} else {
			paint(reverse)
			_, err = out.WriteString(untrusted.Line(character))
			paint(unreverse)
		}
		if err != nil {
			return err
		}
	}
}
