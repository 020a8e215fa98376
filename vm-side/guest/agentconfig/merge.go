package agentconfig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/BurntSushi/toml"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"qubicle/internal/failure"
)

// table is a JSON object or a TOML table.
type table = map[string]any

// decode reads a settings file that the user has copied. JSON may have comments.
func decode(name string, content []byte) (settings table, err error) {
	content, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), content) // these decoders accept any bytes
	switch {
	case len(bytes.TrimSpace(content)) == 0:
	case path.Ext(name) == ".toml":
		err = toml.Unmarshal(content, &settings)
	default:
		content, err = hujson.Standardize(append(slices.Clone(content), '\n'))
		if err == nil {
			decoder := json.NewDecoder(bytes.NewReader(content))
			decoder.UseNumber() // so that large numbers stay exact
			err = decoder.Decode(&settings)
		}
	}
	if err != nil {
		return nil, failure.Hint(fmt.Errorf("copy: %s cannot be merged with the agent's settings: %w", name, err),
			"only JSON and TOML can be merged; correct the file, or take it out of copy")
	}
	if settings == nil {
		settings = table{}
	}
	return settings, nil
}

// encode writes YAML as JSON, which is a subset of it.
func encode(name string, settings table) ([]byte, error) {
	if path.Ext(name) == ".toml" {
		return toml.Marshal(settings)
	}
	return json.MarshalIndent(settings, "", "  ")
}

// expand returns a copy of value with fill applied to every key and string.
func expand(value any, fill func(string) string) any {
	switch value := value.(type) {
	case string:
		return fill(value)
	case table:
		filled := table{}
		for key, inner := range value {
			filled[fill(key)] = expand(inner, fill)
		}
		return filled
	}
	items, isList := asList(value)
	if !isList {
		return value
	}
	filled := make([]any, len(items))
	for i, item := range items {
		filled[i] = expand(item, fill)
	}
	return filled
}

func asList(value any) (items []any, isList bool) {
	if tables, ok := value.([]table); ok {
		for _, t := range tables {
			items = append(items, t)
		}
		return items, true
	}
	items, isList = value.([]any)
	return items, isList
}

// merge adds needed to settings, which is the table at key. Tables are merged and lists are
// joined. It returns the keys whose value it had to replace.
func merge(settings, needed table, key toml.Key) (replaced []string) {
	for _, name := range slices.Sorted(maps.Keys(needed)) {
		inner := append(slices.Clip(key), name)
		ownTable, hasTable := settings[name].(table)
		neededTable, needsTable := needed[name].(table)
		ownList, hasList := asList(settings[name])
		neededList, needsList := asList(needed[name])
		switch {
		case hasTable && needsTable:
			replaced = append(replaced, merge(ownTable, neededTable, inner)...)
		case hasList && needsList:
			settings[name] = append(ownList, slices.DeleteFunc(neededList, func(item any) bool {
				return slices.ContainsFunc(ownList, func(own any) bool { return same(own, item) })
			})...)
		default:
			if own, has := settings[name]; has && !same(own, needed[name]) {
				replaced = append(replaced, inner.String())
			}
			settings[name] = needed[name]
		}
	}
	return replaced
}

// same compares values that different decoders have made.
func same(a, b any) bool {
	x, _ := json.Marshal(a) // a value that JSON cannot hold equals only another such value
	y, _ := json.Marshal(b)
	return bytes.Equal(x, y)
}
