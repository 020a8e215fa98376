// Package modelcall reads the JSON of a model call: which of the provider's own tools a
// request asks for, and how many tokens its reply says were used.
package modelcall

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Format is the API whose JSON a provider speaks.
type Format string

// The formats.
const (
	Anthropic Format = "anthropic"
	OpenAI    Format = "openai"
	Gemini    Format = "gemini"
)

const (
	maxDepth = 200
	// maxText is how much of a name or a value is looked at. None that matters is longer.
	maxText = 256
)

// path has the keys that lead to a value, without the arrays between them. Each key is
// folded, so that no spelling which a server might accept goes unnoticed.
type path []string

func fold(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.ToUpper(name)), "_", "")
}

func (p path) is(keys ...string) bool { return slices.Equal(p, keys) }

func (p path) endsIn(keys ...string) bool {
	return len(p) >= len(keys) && p[len(p)-len(keys):].is(keys...)
}

// visitor is called for each value. For an object, and for an array, text is empty. If it
// returns false, the content of that object or array is only checked for its syntax.
type visitor func(at path, kind jsontext.Kind, untrustedText string) (descend bool)

// walk visits exactly one JSON value. It refuses an object that has a name twice.
func walk(untrustedJSON []byte, visit visitor) error {
	// JavaScript agents send half a surrogate pair when they cut a string.
	d := jsontext.NewDecoder(bytes.NewBuffer(untrustedJSON), jsontext.AllowInvalidUTF8(true))
	if err := walkValue(d, make(path, 0, 16), visit); err != nil {
		return err
	}
	if _, err := d.ReadToken(); err != io.EOF {
		return errors.New("more follows the JSON value")
	}
	return nil
}

func walkValue(d *jsontext.Decoder, at path, visit visitor) error {
	kind := d.PeekKind()
	switch {
	case kind != '{' && kind != '[':
		text, err := readText(d)
		if err == nil && kind != 'n' {
			visit(at, kind, text)
		}
		return err
	case !visit(at, kind, ""):
		return d.SkipValue()
	case d.StackDepth() >= maxDepth:
		return fmt.Errorf("it is nested more than %d deep", maxDepth)
	}
	_, err := d.ReadToken()
	for err == nil && d.PeekKind() != '}' && d.PeekKind() != ']' {
		inner := at
		if kind == '{' {
			var name string
			name, err = readText(d)
			inner = append(at, fold(name)) //nolint:gocritic // the walk is depth-first, so the keys can share an array
		}
		if err == nil {
			err = walkValue(d, inner, visit)
		}
	}
	if err == nil {
		_, err = d.ReadToken()
	}
	return err
}

// readText returns the start of a string, or any other scalar as it is written.
func readText(d *jsontext.Decoder) (string, error) {
	const longestEscape = 6
	raw, err := d.ReadValue()
	if err != nil || raw.Kind() != '"' {
		return string(raw[:min(len(raw), maxText)]), err
	}
	text, _ := jsontext.AppendUnquote(nil, raw[:min(len(raw), longestEscape*maxText)]) // it returns what precedes a cut
	return string(text[:min(len(text), maxText)]), nil
}

// maxNumber keeps sums and products of numbers from a request far from an overflow.
const maxNumber = 1 << 24

// number reads a count as leniently as a provider might, and returns 0 for anything else.
func number(untrustedText string) int64 {
	n, err := strconv.ParseFloat(strings.TrimSpace(untrustedText), 64)
	if err != nil || !(n > 0) {
		return 0
	}
	return int64(math.Ceil(min(n, maxNumber)))
}
