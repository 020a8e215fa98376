package gateway

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"qubicle/internal/syntax"
)

const (
	// minSecret is the length below which a key, such as a local server's "none", also occurs in ordinary text.
	minSecret = 8
	// longestEscape is the most bytes that stand for one character of a secret.
	longestEscape = 10
	// escapeCharacters are those that escapes and base64 can add to a secret's own.
	escapeCharacters = syntax.Alphanumeric + `\%&#;+/-_`
)

// isPlaceholder reports whether key is one of the words that people give a server which needs no key.
func isPlaceholder(key string) bool {
	return len(key) < minSecret || slices.Contains([]string{"lm-studio", "not-needed", "sk-no-key-required", "placeholder"}, key)
}

// mask overwrites secrets with as many stars. It finds a secret as it is, with its punctuation
// escaped for JSON, a URL or HTML, and anywhere within base64. The zero value masks nothing.
type mask struct {
	patterns []*regexp.Regexp
	// Whatever the patterns match has only these characters, and at most this length.
	characters string
	longest    int
}

func newMask(secrets ...string) mask {
	var m mask
	for _, secret := range secrets {
		if secret == "" {
			continue
		}
		for _, form := range append(inBase64(secret), secret) {
			m.patterns = append(m.patterns, withEscapes(form))
			m.longest = max(m.longest, longestEscape*len(form))
		}
		m.characters += string(escapeCharacters) + secret
	}
	return m
}

// inBase64 returns the characters that depend on the secret alone, for each place that it can have in a group of three bytes.
func inBase64(secret string) (forms []string) {
	if len(secret) < minSecret {
		return nil
	}
	for before := range 3 {
		data := append(make([]byte, before), secret...)
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			forms = append(forms, encoding.EncodeToString(data)[(before*8+5)/6:len(data)*8/6])
		}
	}
	return slices.Compact(forms)
}

// withEscapes also matches an escape that was escaped again, as in an error that quotes another.
func withEscapes(text string) *regexp.Regexp {
	var pattern strings.Builder
	for _, c := range text {
		if syntax.Alphanumeric.Matches(string(c)) {
			pattern.WriteRune(c)
		} else {
			fmt.Fprintf(&pattern, `(?i:\\{1,4}u%04x|%%(?:25)?%02[1]x|&#?\w{2,6};|\\{0,3}\x{%[1]x})`, c)
		}
	}
	return regexp.MustCompile(pattern.String())
}

func (m mask) overwrite(data []byte) {
	for _, pattern := range m.patterns {
		for _, at := range pattern.FindAllIndex(data, -1) {
			copy(data[at[0]:], bytes.Repeat([]byte("*"), at[1]-at[0]))
		}
	}
}

func (m mask) text(text string) string {
	data := []byte(text)
	m.overwrite(data)
	return string(data)
}

func (m mask) header(header http.Header) {
	for _, values := range header {
		for i := range values {
			values[i] = m.text(values[i])
		}
	}
}

// masker applies a mask to what it reads. It holds back only an unfinished word, so an event, which
// ends its line, is not delayed. To hold back just the start of a secret would confirm a guess at it.
type masker struct {
	mask
	from io.Reader

	buffer []byte
	// buffer[next:ready] can be returned, and buffer[ready:] is held back.
	next, ready int
	err         error
}

func (m *masker) Read(p []byte) (int, error) {
	for m.next == m.ready {
		if m.err != nil {
			return 0, m.err
		}
		m.fill()
	}
	n := copy(p, m.buffer[m.next:m.ready])
	m.next += n
	return n, nil
}

func (m *masker) fill() {
	held := copy(m.buffer, m.buffer[m.ready:])
	m.buffer = slices.Grow(m.buffer[:held], 32<<10)
	n, err := m.from.Read(m.buffer[held:cap(m.buffer)])
	m.buffer, m.next, m.ready, m.err = m.buffer[:held+n], 0, held+n, err
	m.overwrite(m.buffer)
	if framed, isFramed := m.from.(*messages); err != io.EOF && (!isFramed || framed.left > 0) {
		m.ready = max(len(bytes.TrimRight(m.buffer, m.characters)), len(m.buffer)-m.longest)
	}
}
