package agentconfig

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"github.com/BurntSushi/toml"
)

// table is a JSON object or a TOML table.
type table = map[string]any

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
