package review

import (
	"bytes"
	"io"
	"path"
	"slices"
	"strings"

	"qubicle/internal/pattern"
)

// Git takes any file with an early NUL for binary, and does not show it. This file tells
// real binaries from text in that disguise. It errs towards text.

const (
	// minRun is how many printable bytes in a row count as text, as they do for strings(1).
	minRun = 4
	// minLine is how many printable bytes, with both line ends, make a last line that is no accident.
	minLine = 7
	// minText is more text than the header of a binary format has.
	minText = 24
	// textRatio is how many times the rest a file's text must be. Programs and fonts stay below it.
	textRatio = 4
)

// A compiler accepts binary bytes only inside a comment or a string, which must open before them.
var (
	opensComment = pattern.Lazy(`^[^\x00-\x08\x0e-\x1f\x{fffd}]*(/\*|//|--|\(\*|\{-|<[?!%]|#[! ]|"""|''')`)
	// startsAsCode is for make and the shells, which run what precedes the binary bytes.
	startsAsCode = pattern.Lazy(`^[\t\n\r -~]{0,200}([\t -~]{7}[\n ;(=|]|[\n ;(=|][\t -~]{7})`)
	opensBriefly = pattern.Lazy(`^[^\x00-\x08\x0e-\x1f\x{fffd}]*[#"'` + "`]")
)

// disguise describes a file that git takes for binary.
type disguise struct {
	// isText is set if the content alone shows that the file is text.
	isText bool
	// mayBeText is set for a start that one file of random bytes in forty has too.
	mayBeText bool
	// magic has the first bytes.
	magic string
}

// examine reads a file that git takes for binary, and that begins with start.
func examine(start []byte, content io.Reader) (disguise, error) {
	isUTF16 := bytes.HasPrefix(start, []byte("\xff\xfe")) || bytes.HasPrefix(start, []byte("\xfe\xff"))
	d := disguise{isText: opensComment().Match(start) || startsAsCode().Match(start), mayBeText: isUTF16 || opensBriefly().Match(start), magic: string(start[:min(len(start), 8)])}
	var c census
	_, err := io.Copy(&c, content)
	endsInLine := c.previous == '\n' && c.lines > 1 && c.run >= minLine
	onlyText := c.text > 0 && c.unprintable == 0
	mostlyText := c.text >= minText && c.text >= textRatio*(c.all-c.text)
	d.isText = d.isText || endsInLine || onlyText || mostlyText
	return d, err
}

// hidesText reports whether a file of this name may be run or compiled as text.
func (d disguise) hidesText(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	if magic, known := fullOfText[extension]; known && strings.HasPrefix(d.magic, magic) {
		return false
	}
	return d.isText || d.mayBeText && !slices.Contains(startsAtRandom, extension) || slices.Contains(neverBinary, extension) ||
		notedIndex().match(path.Base(name)) != ""
}

// fullOfText has the binary formats that would pass for text. Name and signature must agree.
var fullOfText = map[string]string{".pdf": "%PDF-", ".a": "!<arch>\n", ".deb": "!<arch>\n", ".mo": "\xde\x12\x04\x95", ".sqlite": "SQLite f", ".sqlite3": "SQLite f", ".db": "SQLite f"}

// startsAtRandom are the kinds of file that have any byte at their start, or after a few letters.
var startsAtRandom = []string{".bin", ".dat", ".gif", ".bmp", ".webp", ".wav", ".avi"}

// neverBinary backs the rules up where a miss costs most. Shells and PHP skip binary bytes
// anywhere in a file and go on, so no content is safe under their names.
var neverBinary = strings.Fields(".sh .bash .zsh .php .html .c .cc .cjs .cpp .go .h .java .js .jsx .lua .mjs .pl .py .rb .rs .tsx")

// census counts the text among the bytes that are written to it. It skips NULs, which
// makes text of UTF-16, and counts a repeated byte once, so that padding weighs nothing.
type census struct {
	all, text, unprintable int
	// run counts the printable bytes at the end, and lines the line ends among them.
	run, lines int
	previous   byte
}

func (c *census) Write(data []byte) (int, error) {
	for _, b := range data {
		if b == 0 || b == c.previous {
			continue
		}
		c.all, c.run, c.previous = c.all+1, c.run+1, b
		switch {
		case b > '~' || b < ' ' && b != '\t' && b != '\n' && b != '\r':
			c.unprintable, c.run, c.lines = c.unprintable+1, 0, 0
		case c.run == minRun:
			c.text += minRun
		case c.run > minRun:
			c.text++
		}
		if b == '\n' {
			c.lines++
		}
	}
	return len(data), nil
}
