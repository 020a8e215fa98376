package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/BurntSushi/toml"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
)

// Parse reads a configuration. Errors name path, the line and the likely fix.
func Parse(path string, data []byte) (*Config, error) {
	file := source{path: path, text: Normalize(data)}

	var plain map[string]any
	meta, err := toml.Decode(file.text, &plain)
	if err != nil {
		return nil, file.syntaxError(err)
	}
	for _, key := range meta.Keys() {
		if err := checkKey(key, meta.Type(key...)); err != nil {
			return nil, file.errorAt(key, 1, err)
		}
	}

	// Decoding each profile over the defaults leaves absent keys at their default.
	var tables struct {
		Profile map[string]toml.Primitive `toml:"profile"`
	}
	meta, err = toml.Decode(file.text, &tables)
	if err != nil {
		return nil, file.valueError(err)
	}
	c := &Config{Path: path, Profiles: map[string]Profile{}, source: file}
	for _, typed := range slices.Sorted(maps.Keys(tables.Profile)) {
		if !syntax.IsProfile(typed) {
			return nil, file.errorAt(toml.Key{"profile", typed}, 1, failure.Hint(
				fmt.Errorf("%q cannot name a profile, because qrexec would alter it", typed),
				"use up to 32 letters, digits, _ and -, and start with a letter or digit"))
		}
		profile := defaults()
		if err := meta.PrimitiveDecode(tables.Profile[typed], &profile); err != nil {
			return nil, file.valueError(err)
		}
		for i, rule := range profile.Vault.Rules {
			if err := rule.check(); err != nil {
				return nil, file.errorAt(toml.Key{"profile", typed, "vault", "rule"}, i+1, err)
			}
		}
		c.Profiles[typed] = profile
	}
	return c, nil
}

// Normalize undoes what editors and web pages do to a file: byte order marks,
// UTF-16, other line ends, and no-break spaces as indentation.
func Normalize(data []byte) string {
	text := string(data)
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(data, []byte(mark)) {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimRight(text, "\x1a"))
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = strings.Trim(line, " \t\u00a0\u200b\ufeff")
		if strings.HasPrefix(lines[i], "#") {
			lines[i] = "" // in whatever encoding
		}
	}
	return strings.Join(lines, "\n")
}

type source struct{ path, text string }

// errorAt finds the line that defines key for the nth time. The decoder does not tell, so this
// looks for the shortest beginning of the file in which the key is defined.
func (s source) errorAt(key toml.Key, nth int, err error) error {
	lines := strings.SplitAfter(s.text, "\n")
	start := 1 // of the statement that is being read
	for n := 1; n <= len(lines); n++ {
		var plain map[string]any
		meta, incomplete := toml.Decode(strings.Join(lines[:n], ""), &plain)
		if incomplete != nil {
			continue
		}
		found := slices.DeleteFunc(meta.Keys(), func(k toml.Key) bool {
			return len(k) < len(key) || !slices.Equal(k[:len(key)], key) || nth > 1 && len(k) > len(key)
		})
		if len(found) >= nth {
			break
		}
		start = n + 1
	}
	return fmt.Errorf("%s:%d: %w", s.path, start, err)
}

func (s source) syntaxError(err error) error {
	parse, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return fmt.Errorf("%s: %w", s.path, err)
	}
	before := s.text[:min(max(parse.Position.Start, 0), len(s.text))]
	number := strings.Count(before, "\n") + 1
	line := strings.Split(s.text, "\n")[number-1]
	hint := `lines look like [profile.NAME] or key = "value"; lists look like ["a", "b"]`
	switch {
	case !utf8.ValidString(line):
		hint = "save the file as UTF-8"
	case strings.ContainsAny(line, "“”„‘’"):
		hint = `replace the typographic quotes with plain ones: "`
	case strings.ContainsAny(line, "\u00a0\u202f\u200b\u3000"):
		hint = "this line holds a no-break or invisible space; type it again"
	case strings.Contains(parse.Message, "already"):
		hint = "keep one of the two"
	case strings.Contains(line, "=") && !strings.ContainsAny(line, `"'[`):
		key, value, _ := strings.Cut(line, "=")
		hint = fmt.Sprintf("text needs quotes: %s = %q", strings.TrimSpace(key), strings.TrimSpace(value))
	}
	return failure.Hint(fmt.Errorf("%s:%d: %s", s.path, number, parse.Message), "%s", hint)
}

func (s source) valueError(err error) error {
	if parse, ok := errors.AsType[toml.ParseError](err); ok {
		return fmt.Errorf("%s:%d: %s: %s", s.path, parse.Position.Line, parse.LastKey, parse.Message)
	}
	// A mismatch inside a list comes as plain text.
	if m := regexp.MustCompile(`^toml: line (\d+) \(last key (".*?")\): `).FindStringSubmatch(err.Error()); m != nil {
		key, _ := strconv.Unquote(m[2])
		return failure.Hint(fmt.Errorf("%s:%s: %s holds the wrong kind of value", s.path, m[1], key),
			`a list of text looks like ["a", "b"], and a list of commands like [["git", "fetch"]]`)
	}
	return fmt.Errorf("%s: %w", s.path, err)
}

// checkKey holds a key and the kind of its value against Config.
func checkKey(key toml.Key, got string) error {
	t := reflect.TypeFor[Config]()
	for i, name := range key {
		for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() == reflect.Map {
			t = t.Elem()
			continue
		}
		known := fields(t)
		t = known[name]
		if t == nil {
			return failure.Hint(fmt.Errorf("unknown key %q", key[:i+1].String()),
				"%s", placeKey(name, slices.Sorted(maps.Keys(known))))
		}
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, isList, isTable := key[len(key)-1], strings.HasPrefix(got, "Array"), got == "Hash"
	var want string
	switch kind := t.Kind(); {
	case kind == reflect.Slice && t.Elem().Kind() == reflect.Struct:
		if !isList {
			want = fmt.Sprintf("a list of tables: [[%s]]", key)
		}
	case kind == reflect.Slice:
		if got != "Array" {
			want = fmt.Sprintf(`a list: %s = ["a", "b"]`, name)
		}
	case kind == reflect.Map || kind == reflect.Struct:
		if !isTable {
			want = fmt.Sprintf("a table, such as [profile.default], or [%s]", key)
		}
	case kind == reflect.Bool && got != "Bool":
		want = "true or false, without quotes"
	case kind == reflect.String && got != "String":
		want = "text in quotes"
	case isList || isTable:
		want = "a single value"
	}
	if want != "" {
		return failure.Hint(fmt.Errorf("%s holds the wrong kind of value", key), "it takes %s", want)
	}
	return nil
}

// fields returns the keys of a table.
func fields(t reflect.Type) map[string]reflect.Type {
	known := map[string]reflect.Type{}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if name := field.Tag.Get("toml"); name != "-" && name != "" {
				known[name] = field.Type
			}
		}
	}
	return known
}

// placeKey tells a misplaced key from a mistyped one.
func placeKey(name string, known []string) string {
	profile := fields(reflect.TypeFor[Profile]())
	if profile[name] != nil {
		return fmt.Sprintf("%s belongs directly under [profile.NAME], such as [profile.default]", name)
	}
	for _, table := range slices.Sorted(maps.Keys(profile)) {
		if fields(profile[table])[name] != nil {
			return fmt.Sprintf("%s belongs under [profile.NAME.%s]", name, table)
		}
	}
	return suggest(name, known)
}
