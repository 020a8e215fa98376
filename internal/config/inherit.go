package config

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"qubicle/internal/configfile"
	"qubicle/internal/failure"
)

// Inherited is the item of a list that stands for the parent's list.
const Inherited = "..."

// List is a list of values that check themselves, in which Inherited may also appear.
type List[T ~string] []T

// UnmarshalTOML implements toml.Unmarshaler.
func (l *List[T]) UnmarshalTOML(value any) error {
	items, _ := value.([]any)
	*l = make(List[T], len(items))
	for i, item := range items {
		text, isText := item.(string)
		if !isText {
			return errors.New(`it holds the wrong kind of value: a list of text looks like ["a", "b"]`)
		}
		if text == Inherited {
			(*l)[i] = Inherited
		} else if err := any(&(*l)[i]).(encoding.TextUnmarshaler).UnmarshalText([]byte(text)); err != nil {
			return err
		}
	}
	return nil
}

// Add checks and appends the values of a flag.
func (l *List[T]) Add(flag string, values []string) error {
	for _, text := range values {
		var item T
		if err := any(&item).(encoding.TextUnmarshaler).UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		*l = append(slices.Clip(*l), item)
	}
	return nil
}

// lineage returns name, the profile that it extends, and so on.
func (c *Config) lineage(name string) (names []string, err error) {
	for {
		profile, err := configfile.Select(c.source, c.Profiles, name, Profile{})
		if len(names) == 0 && err != nil {
			return nil, err
		} else if slices.Contains(names, name) {
			err = failure.Hint(fmt.Errorf("these profiles extend each other: %s", strings.Join(append(names, name), " -> ")),
				"take extends out of one of them")
		}
		if err != nil {
			last := names[len(names)-1]
			return nil, c.source.ErrorAt([]string{"profile", last, "extends"}, 1, fmt.Errorf("profile.%s.extends: %w", last, err))
		}
		names = append(names, name)
		if !c.meta.IsDefined("profile", name, "extends") {
			return names, nil
		}
		name = profile.Extends
	}
}

// extend returns the named profile on top of parent.
func (c *Config) extend(parent Profile, name string) Profile {
	own, defined := c.Profiles[name]
	if !defined {
		return parent
	}
	merged := c.merge(reflect.ValueOf(parent), reflect.ValueOf(own), "profile", name).Interface().(Profile)
	// The vault reads its table without the rest of the file, and would not see an inherited one.
	merged.Vault = own.Vault
	for kind, table := range own.Gateway.Registry { // a token stays with the upstream that it was written beside
		if whole := merged.Gateway.Registry[kind]; table.KeyFile != "" && table.KeyFor == "" {
			whole.KeyFor = ""
			if len(whole.Upstream) == 1 {
				whole.KeyFor = whole.Upstream[0]
			}
			merged.Gateway.Registry[kind] = whole
		}
	}
	if own.Extends == "" { // the command's own argument, as in go build ...
		merged.Setup = own.Setup
	}
	return merged
}

// merge returns the value of key, given the parent's and what the file says. Tables are
// merged, and other values replace the parent's.
func (c *Config) merge(parent, own reflect.Value, key ...string) reflect.Value {
	if own.Kind() == reflect.Interface {
		own, parent = own.Elem(), parent.Elem()
	}
	if !parent.IsValid() || parent.Type() != own.Type() {
		parent = reflect.Zero(own.Type())
	}
	key = slices.Clip(key)
	merged := reflect.New(own.Type()).Elem()
	switch {
	case own.Kind() == reflect.Struct && own.Type().PkgPath() != "time":
		merged.Set(parent)
		for field := range own.Type().Fields() {
			if inner := slices.Concat(key, []string{field.Tag.Get("toml")}); c.meta.IsDefined(inner...) {
				merged.FieldByIndex(field.Index).Set(c.merge(parent.FieldByIndex(field.Index), own.FieldByIndex(field.Index), inner...))
			}
		}
	case own.Kind() == reflect.Map:
		merged.Set(reflect.MakeMap(own.Type()))
		for name, value := range parent.Seq2() {
			merged.SetMapIndex(name, value)
		}
		for name, value := range own.Seq2() {
			inherited := parent.MapIndex(name)
			if !inherited.IsValid() {
				inherited = reflect.Zero(value.Type())
			}
			merged.SetMapIndex(name, c.merge(inherited, value, append(key, name.String())...))
		}
	case own.Kind() == reflect.Slice:
		merged.Set(reflect.MakeSlice(own.Type(), 0, own.Len()))
		for _, item := range own.Seq2() {
			if IsInherited(item) {
				merged.Set(reflect.AppendSlice(merged, parent))
			} else {
				merged.Set(reflect.Append(merged, item))
			}
		}
	default:
		merged.Set(own)
	}
	return merged
}

// IsInherited reports whether an item of a list stands for those that the profile inherits.
func IsInherited(item reflect.Value) bool {
	if command, ok := item.Interface().(Command); ok {
		return slices.Equal(command, Command{Inherited})
	}
	item = reflect.ValueOf(item.Interface())
	return item.Kind() == reflect.String && item.String() == Inherited
}

// Origins returns the profiles that define key for p, nearest first.
func (p Profile) Origins(key []string) []string {
	if p.file == nil {
		return nil
	}
	lineage, _ := p.file.lineage(p.Name) // a profile that only another qube has defines nothing
	if key[0] == "vault" || key[0] == "extends" {
		lineage = lineage[:min(len(lineage), 1)]
	}
	return slices.DeleteFunc(lineage, func(name string) bool {
		return !p.file.meta.IsDefined(append([]string{"profile", name}, key...)...)
	})
}
