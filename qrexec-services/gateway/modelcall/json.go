package modelcall

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// maxText is how much of a name or a value is looked at, unless it is unknown. None that matters is longer.
const maxText = 256

// lenient accepts half a surrogate pair, which JavaScript agents send when they cut a string.
var lenient = jsontext.AllowInvalidUTF8(true)

// fold gives all spellings of a key that a server might accept the same form.
func fold(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.ToUpper(name)), "_", "")
}

// textOf returns the first limit bytes of a string, or of any other value as it is written.
func textOf(raw jsontext.Value, limit int) string {
	const longestEscape = 6
	text := []byte(raw)
	if raw.Kind() == '"' {
		text, _ = jsontext.AppendUnquote(nil, raw[:min(len(raw), longestEscape*limit)]) // it returns what precedes a cut
	}
	return string(text[:min(len(text), limit)])
}

// typeOf looks ahead for the type of the object whose opening brace ends just before offset.
func typeOf(d *jsontext.Decoder, untrustedJSON []byte, offset int64) string {
	d.Reset(bytes.NewBuffer(untrustedJSON[offset-1:]), lenient)
	_, err := d.ReadToken()
	for err == nil && d.PeekKind() == '"' {
		key, _ := d.ReadValue() // an error comes again with the next read
		isType := textOf(key, maxText) == "type"
		var value jsontext.Value
		value, err = d.ReadValue()
		if isType && value.Kind() != 'n' {
			return textOf(value, maxText)
		}
	}
	return ""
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
