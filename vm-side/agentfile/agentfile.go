// Package agentfile reads and writes agents' files of settings.
package agentfile

import (
	"bytes"
	"encoding/json"
	"maps"
	"path"
	"slices"

	"github.com/BurntSushi/toml"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Table is a JSON object or a TOML table.
type Table = map[string]any

// Decode reads a file as its name says. JSON may have comments.
func Decode(name string, content []byte) (settings Table, err error) {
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
	if settings == nil {
		settings = Table{}
	}
	return settings, err
}

// Encode writes YAML as JSON, which is a subset of it.
func Encode(name string, settings Table) ([]byte, error) {
	if path.Ext(name) == ".toml" {
		return toml.Marshal(settings)
	}
	return json.MarshalIndent(settings, "", "  ")
}

// Get returns what keys lead to, or nil.
func Get(value any, keys ...string) any {
	for _, key := range keys {
		table, _ := value.(Table)
		value = table[key]
	}
	return value
}

// Set returns a copy of table in which keys lead to value.
func Set(table Table, value any, keys ...string) Table {
	if len(keys) > 1 {
		inner, _ := table[keys[0]].(Table)
		value = Set(inner, value, keys[1:]...)
	}
	changed := Table{}
	maps.Copy(changed, table)
	changed[keys[0]] = value
	return changed
}
