package configfile

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/BurntSushi/toml"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
)

// Profiles decodes each [profile.NAME] table of f into a copy of defaults. It checks every
// key against the toml tags of the whole file's type F, except those for which skip returns true.
func Profiles[F, P any](f File, defaults P, skip func(toml.Key) bool) (map[string]P, error) {
	var top map[string]toml.Primitive
	meta, err := toml.Decode(f.Text, &top)
	if err != nil {
		return nil, f.syntaxError(err)
	}
	for _, key := range slices.DeleteFunc(slices.Clone(meta.Keys()), skip) {
		if err := checkKey[F, P](key, meta.Type(key...)); err != nil {
			return nil, f.ErrorAt(key, 1, err)
		}
	}
	var tables map[string]toml.Primitive
	if table, ok := top["profile"]; ok {
		if err := meta.PrimitiveDecode(table, &tables); err != nil {
			return nil, f.ValueError(err)
		}
	}
	profiles := map[string]P{}
	for _, name := range slices.Sorted(maps.Keys(tables)) {
		if !syntax.IsProfile(name) {
			return nil, f.ErrorAt(toml.Key{"profile", name}, 1, failure.Hint(
				fmt.Errorf("%q cannot name a profile, because qrexec would alter it", name),
				"use up to 32 letters, digits, _ and -, and start with a letter or digit"))
		}
		profile := defaults
		if err := meta.PrimitiveDecode(tables[name], &profile); err != nil {
			return nil, f.ValueError(err)
		}
		profiles[name] = profile
	}
	return profiles, nil
}

// Names lists the names of profiles in order, together with the default profile.
func Names[P any](profiles map[string]P) []string {
	names := append(slices.Collect(maps.Keys(profiles)), syntax.DefaultProfile)
	slices.Sort(names)
	return slices.Compact(names)
}

// Select returns one of the profiles of f. The default profile exists even if f does not define it.
func Select[P any](f File, profiles map[string]P, name string, defaults P) (P, error) {
	if profile, ok := profiles[name]; ok {
		return profile, nil
	}
	if name == syntax.DefaultProfile {
		return defaults, nil
	}
	return *new(P), failure.Hint(fmt.Errorf("there is no profile %q in %s", name, f.Path), "%s", Suggest(name, Names(profiles)))
}

// ErrorAt adds to err the file and the line that defines key for the nth time. The decoder
// does not report that line, so ErrorAt decodes ever more lines until the key appears.
func (f File) ErrorAt(key toml.Key, nth int, err error) error {
	lines := strings.SplitAfter(f.Text, "\n")
	start := 1 // the first line of the statement that is being read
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
	return fmt.Errorf("%s:%d: %w", f.Path, start, err)
}

func (f File) syntaxError(err error) error {
	parse, ok := errors.AsType[toml.ParseError](err)
	if !ok {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	at := parse.Position.Start
	if strings.Contains(parse.Message, "0x") { // it names a forbidden byte, which follows the position
		at += parse.Position.Len
	}
	before := f.Text[:min(max(at, 0), len(f.Text))]
	number := strings.Count(before, "\n") + 1
	line := strings.TrimSuffix(strings.Split(f.Text, "\n")[number-1], "\r")
	hint := `lines look like [profile.NAME] or key = "value"; lists look like ["a", "b"]`
	switch {
	case strings.ContainsAny(line, "\x00\ufffd"): // which also matches bytes that are not UTF-8
		hint = "save the file as UTF-8"
	case strings.Contains(line, "\r"):
		hint = "save the file with Unix or Windows line ends"
	case strings.ContainsAny(line, "“”„‘’"):
		hint = `replace the typographic quotes with plain ones: "`
	case strings.ContainsFunc(line, func(r rune) bool { return r != '\t' && !unicode.IsPrint(r) }):
		hint = "this line holds a no-break space or an invisible character; type it again"
	case strings.Contains(parse.Message, "already"):
		hint = "keep one of the two"
	case strings.Contains(line, "=") && !strings.ContainsAny(line, `"'[`):
		key, value, _ := strings.Cut(line, "=")
		hint = fmt.Sprintf("text needs quotes: %s = %q", strings.TrimSpace(key), strings.TrimSpace(value))
	}
	return failure.Hint(fmt.Errorf("%s:%d: %s", f.Path, number, parse.Message), "%s", hint)
}

// ValueError adds the file and the line to an error from decoding a value.
func (f File) ValueError(err error) error {
	if parse, ok := errors.AsType[toml.ParseError](err); ok {
		return fmt.Errorf("%s:%d: %s: %s", f.Path, parse.Position.Line, parse.LastKey, parse.Message)
	}
	// The decoder reports a wrong type inside a list only as text.
	var line int
	var key string
	if _, scanErr := fmt.Sscanf(err.Error(), "toml: line %d (last key %q):", &line, &key); scanErr == nil {
		return failure.Hint(fmt.Errorf("%s:%d: %s holds the wrong kind of value", f.Path, line, key),
			`a list of text looks like ["a", "b"], and a list of commands like [["git", "fetch"]]`)
	}
	return fmt.Errorf("%s: %w", f.Path, err)
}

// checkKey returns an error unless a file of type F may have key, with a value of the TOML type got.
func checkKey[F, P any](key toml.Key, got string) error {
	t := reflect.TypeFor[F]()
	for i, name := range key {
		for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if t.Kind() == reflect.Interface { // it takes anything
			return nil
		} else if t.Kind() == reflect.Map {
			t = t.Elem()
			continue
		}
		known := fields(t)
		t = known[name]
		if t == nil {
			return failure.Hint(fmt.Errorf("unknown key %q", key[:i+1].String()),
				"%s", unknownKeyHint(fields(reflect.TypeFor[P]()), name, slices.Sorted(maps.Keys(known))))
		}
	}
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	name, isList, isTable := key[len(key)-1], strings.HasPrefix(got, "Array"), got == "Hash"
	var want string
	switch kind := t.Kind(); {
	case kind == reflect.Interface:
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

// unknownKeyHint names the table that a misplaced key belongs in, or else corrects its spelling.
func unknownKeyHint(profile map[string]reflect.Type, name string, known []string) string {
	if profile[name] != nil {
		return fmt.Sprintf("%s belongs directly under [profile.NAME], such as [profile.default]", name)
	}
	for _, table := range slices.Sorted(maps.Keys(profile)) {
		if fields(profile[table])[name] != nil {
			return fmt.Sprintf("%s belongs under [profile.NAME.%s]", name, table)
		}
	}
	return Suggest(name, known)
}
