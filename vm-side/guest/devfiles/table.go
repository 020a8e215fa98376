package devfiles

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"qubicle/qrexec-services/runproto"

	"github.com/tailscale/hujson"
)

// Table is a JSON object or a YAML mapping. Reading a key removes it, so Notices can name the keys that nothing has asked for.
type Table struct {
	// prefix leads from the top of the file to this table.
	prefix string
	values map[string]any
	*file
}

type file struct {
	name string
	// expand replaces the variables in a text.
	expand func(string) string
	tables []Table
	err    error
	// unset has the variables of the host that the file has asked for.
	unset []string
	// project is the name of the project's top folder, and workspace is the dev container's workspaceFolder.
	project, workspace string
}

// ParseJSON reads an object that may have comments and trailing commas.
func ParseJSON(name, untrustedText string) (Table, error) {
	var values map[string]any
	plain, err := hujson.Standardize([]byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(untrustedText) + "\n"))
	if err == nil {
		decoder := json.NewDecoder(strings.NewReader(string(plain)))
		decoder.UseNumber()
		err = decoder.Decode(&values)
	}
	if err != nil {
		return Table{}, fmt.Errorf("%s is not a JSON object: %s", name, strings.TrimPrefix(err.Error(), "hujson: "))
	}
	f := &file{name: name, project: path.Base(runproto.Workspace), workspace: runproto.Workspace}
	f.expand = f.expandDevcontainer
	return f.table("", values), nil
}

func (f *file) table(prefix string, values map[string]any) Table {
	t := Table{prefix, values, f}
	f.tables = append(f.tables, t)
	return t
}

// Err returns the first mistake that has been found in the file.
func (t Table) Err() error { return t.err }

func (t Table) fail(key, format string, args ...any) {
	if t.err == nil {
		t.err = fmt.Errorf("%s: %s%s %s", t.name, t.prefix, key, fmt.Sprintf(format, args...))
	}
}

// Notices name the keys of the whole file that nothing has read, and the variables that were left empty.
func (t Table) Notices() (notices []string) {
	var rest []string
	for _, table := range t.tables {
		for _, key := range table.Keys() {
			rest = append(rest, table.prefix+key)
		}
	}
	if len(rest) > 0 {
		notices = append(notices, fmt.Sprintf("%s: skipped %s", t.name, strings.Join(rest, ", ")))
	}
	if len(t.unset) > 0 {
		notices = append(notices, fmt.Sprintf("%s gets none of your variables, and asks for %s; env in the profile passes one to the command",
			t.name, strings.Join(slices.Compact(slices.Sorted(slices.Values(t.unset))), ", ")))
	}
	return notices
}

// Keys returns the keys that are left, in order.
func (t Table) Keys() []string { return slices.Sorted(maps.Keys(t.values)) }

// Discard removes keys that only describe the file.
func (t Table) Discard(keys ...string) {
	for _, key := range keys {
		delete(t.values, key)
	}
}

func (t Table) has(key string) bool { return t.values[key] != nil }

func (t Table) isTable(key string) bool {
	_, is := t.values[key].(map[string]any)
	return is
}

func (t Table) isList(key string) bool {
	_, is := t.values[key].([]any)
	return is
}

func (t Table) take(key string) any {
	defer delete(t.values, key)
	return t.values[key]
}

// Table returns an inner table, which is empty if there is none.
func (t Table) Table(key string) Table {
	if t.has(key) && !t.isTable(key) {
		t.fail(key, "must hold keys and values")
	}
	values, _ := t.take(key).(map[string]any)
	return t.table(t.prefix+key+".", values)
}

// Text returns a single value, or "".
func (t Table) Text(key string) string { return t.text(key, t.take(key)) }

func (t Table) text(key string, value any) string {
	switch value := value.(type) {
	case nil:
	case string:
		return t.expand(value)
	case json.Number:
		return value.String()
	case bool:
		return strconv.FormatBool(value)
	default:
		t.fail(key, "must be text")
	}
	return ""
}

// items returns a list, for which a single value may stand.
func (t Table) items(key string) []any {
	if t.has(key) && !t.isList(key) {
		return []any{t.take(key)}
	}
	items, _ := t.take(key).([]any)
	return items
}

// List returns items as texts.
func (t Table) List(key string) (texts []string) {
	for _, item := range t.items(key) {
		texts = append(texts, t.text(key, item))
	}
	return texts
}

// Pairs returns a table of texts, without the keys that have no value.
func (t Table) Pairs(key string) map[string]string {
	pairs, inner := map[string]string{}, t.Table(key)
	for _, name := range inner.Keys() {
		if inner.has(name) {
			pairs[name] = inner.Text(name)
		}
	}
	return pairs
}

// Env returns Pairs as NAME=value.
func (t Table) Env(key string) []string { return t.assignments(key, t.Pairs(key)) }

func (t Table) assignments(key string, pairs map[string]string) (env []string) {
	for _, name := range slices.Sorted(maps.Keys(pairs)) {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(pairs[name], 0) {
			t.fail(key, "cannot set the variable %.80q", name)
		}
		env = append(env, name+"="+pairs[name])
	}
	return env
}
