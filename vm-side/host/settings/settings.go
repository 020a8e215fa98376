// Package settings writes a profile out again, for qubicle config and the hints that propose a key.
package settings

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"qubicle/internal/config"

	"github.com/BurntSushi/toml"
)

// Setting is the value of one key of a profile. It is public, as qubicle config --json prints it.
type Setting struct {
	Key   string `json:"key"`
	Value any    `json:"value"`
	// From has the profiles that the value comes from, nearest first. It is empty for a default.
	From []string `json:"from"`
}

// Of lists the keys of the profile that are set or have a default.
func Of(p config.Profile) (settings []Setting) {
	p.Borrow = slices.Concat(p.NamedBorrow(), p.DefaultBorrow())
	var visit func(key toml.Key, value reflect.Value)
	visit = func(key toml.Key, value reflect.Value) {
		if value.Kind() == reflect.Struct || value.Kind() == reflect.Map {
			for _, entry := range entries(value) {
				visit(append(slices.Clip(key), entry.name), entry.value)
			}
		} else if from := contributors(p, key); len(from) > 0 || value.Kind() == reflect.Bool || !value.IsZero() {
			settings = append(settings, Setting{key.String(), plain(value), from})
		}
	}
	visit(nil, reflect.ValueOf(p))
	return settings
}

// contributors returns the origins of key that are part of its value.
func contributors(p config.Profile, key toml.Key) []string {
	from := []string{}
	for _, name := range p.Origins(key) {
		from = append(from, name)
		own := reflect.ValueOf(p.File().Profiles[name])
		for _, part := range key {
			all := entries(own)
			own = all[slices.IndexFunc(all, func(e entry) bool { return e.name == part })].value
		}
		inherits := false
		for i := 0; own.Kind() == reflect.Slice && i < own.Len(); i++ {
			inherits = inherits || config.IsInherited(own.Index(i))
		}
		if !inherits {
			break
		}
	}
	return from
}

type entry struct {
	name  string
	value reflect.Value
}

// entries returns the keys of a table, which is a struct or a map.
func entries(table reflect.Value) (all []entry) {
	if table.Kind() == reflect.Map {
		for name, value := range table.Seq2() {
			all = append(all, entry{name.String(), value})
		}
		slices.SortFunc(all, func(a, b entry) int { return strings.Compare(a.name, b.name) })
		return all
	}
	for field, value := range table.Fields() {
		if name := field.Tag.Get("toml"); name != "" && name != "-" {
			all = append(all, entry{name, value})
		}
	}
	return all
}

// plain returns a value as the file would hold it.
func plain(value reflect.Value) any {
	if text, ok := value.Interface().(fmt.Stringer); ok {
		return text.String()
	} else if history, ok := value.Interface().(config.History); ok {
		return history.Value()
	}
	switch value.Kind() {
	case reflect.Slice:
		items := []any{}
		for _, item := range value.Seq2() {
			items = append(items, plain(item))
		}
		return items
	case reflect.Struct:
		table := map[string]any{}
		for _, entry := range entries(value) {
			if !entry.value.IsZero() {
				table[entry.name] = plain(entry.value)
			}
		}
		return table
	default:
		return value.Interface()
	}
}

// Inline returns a value as TOML, on one line.
func Inline(value any) string {
	var items []string
	switch v := reflect.ValueOf(value); v.Kind() {
	case reflect.Slice:
		for _, item := range v.Seq2() {
			items = append(items, Inline(item.Interface()))
		}
		return "[" + strings.Join(items, ", ") + "]"
	case reflect.Map:
		for _, entry := range entries(v) {
			items = append(items, toml.Key{entry.name}.String()+" = "+Inline(entry.value.Interface()))
		}
		return "{ " + strings.Join(items, ", ") + " }"
	default:
		text, _ := toml.Marshal(value) // it takes all text, numbers and truth values
		return string(text)
	}
}
