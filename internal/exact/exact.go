// Package exact carries file names and arguments through JSON byte for byte, where encoding/json
// would replace bytes that are not UTF-8. It writes such a value as a double-quoted string with \x
// escapes, inside the JSON string. It writes every other value unchanged, unless the value could
// be mistaken for that quoted form.
package exact

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"
)

// String is a string that survives JSON byte for byte.
type String string

// MarshalText implements encoding.TextMarshaler.
func (s String) MarshalText() ([]byte, error) {
	if needsQuotes(string(s)) {
		return strconv.AppendQuote(nil, string(s)), nil
	}
	return []byte(s), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *String) UnmarshalText(text []byte) error {
	*s = String(text)
	if inner, ok := unquote(string(text)); ok {
		*s = String(inner)
	}
	return nil
}

func needsQuotes(s string) bool {
	_, quoted := unquote(s)
	return quoted || !utf8.ValidString(s)
}

func unquote(s string) (string, bool) {
	if !strings.HasPrefix(s, `"`) {
		return "", false
	}
	inner, err := strconv.Unquote(s)
	return inner, err == nil && needsQuotes(inner)
}

// List is a list of strings that survive JSON byte for byte.
type List []string

// MarshalJSON implements json.Marshaler.
func (l List) MarshalJSON() ([]byte, error) { return json.Marshal(convert[String](l)) }

// UnmarshalJSON implements json.Unmarshaler.
func (l *List) UnmarshalJSON(data []byte) error {
	var items []String
	err := json.Unmarshal(data, &items)
	*l = convert[string](items)
	return err
}

func convert[To, From ~string](from []From) []To {
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}
