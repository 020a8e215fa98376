package devfiles

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/override"
)

// combine merges files in their order, each with what it includes and extends.
func (c *composeFiles) combine(names []string) (merged map[string]any, err error) {
	merged = map[string]any{}
	for _, name := range names {
		if slices.Contains(c.reading, name) {
			return nil, fmt.Errorf("%s includes itself", name)
		}
		documents, err := c.readDocuments(name)
		c.reading = append(c.reading, name)
		for i := 0; err == nil && i < len(documents); i++ {
			err = c.addDocument(merged, documents[i])
		}
		if err != nil {
			return nil, err
		}
		c.reading = c.reading[:len(c.reading)-1]
	}
	return merged, c.err
}

func (c *composeFiles) addDocument(into map[string]any, d document) error {
	whole, top := map[string]any{}, c.part(d, "", d.values)
	if name, _ := d.values["name"].(string); name != "" && c.variables[projectName] == "" {
		c.variables[projectName] = c.substitute(name)
	}
	for _, item := range top.items("include") {
		entry, isLong := item.(map[string]any)
		if !isLong {
			entry = map[string]any{"path": item}
		}
		included, err := c.include(c.part(d, "include.", entry))
		if err == nil {
			err = document{name: d.name, values: included}.mergeInto(whole)
		}
		if err != nil {
			return err
		}
	}
	if err := d.mergeInto(whole); err != nil {
		return err
	}
	d.values = whole
	for _, name := range slices.Sorted(maps.Keys(d.services())) {
		if _, err := c.extended(d, c.dir, name); err != nil {
			return err
		}
	}
	return d.mergeInto(into)
}

// part returns a table of a document whose unread keys are not worth a notice.
func (c *composeFiles) part(d document, prefix string, values map[string]any) Table {
	return Table{prefix, values, &file{name: d.name, expand: c.substitute}}
}

func (d document) services() map[string]any {
	services, _ := d.values["services"].(map[string]any)
	return services
}

func (d document) mergeInto(earlier map[string]any) (err error) {
	for _, keys := range d.replaced {
		table := earlier
		for i, key := range keys {
			if i == len(keys)-1 {
				delete(table, key)
			}
			table, _ = table[key].(map[string]any)
		}
	}
	defer func() {
		if recover() != nil { // Merge counts on the schema to have refused such a value
			err = fmt.Errorf("%s overrides a value that has the wrong type; look for an empty build", d.name)
		}
	}()
	if _, err := override.Merge(earlier, d.values); err != nil {
		return fmt.Errorf("%s: %w", d.name, err)
	}
	return nil
}

// include reads files that have their own folder and variables, and leaves them fit for the including file.
func (c *composeFiles) include(t Table) (map[string]any, error) {
	outerDir, outer := c.dir, c.variables
	defer func() { c.dir, c.variables = outerDir, outer }()
	names, envFiles := t.paths("path", c.dir), t.paths("env_file", c.dir)
	if len(names) == 0 {
		t.fail("path", "names no file")
		return nil, t.Err()
	}
	c.dir = cmp.Or(append(t.paths("project_directory", c.dir), path.Dir(names[0]))...)
	own, err := map[string]string{}, t.Err()
	for _, name := range envFiles {
		if err == nil {
			err = c.readEnv(name, own)
		}
	}
	if err == nil && envFiles == nil && c.dir != outerDir {
		if problem := c.readEnv(path.Join(c.dir, ".env"), own); !errors.Is(problem, ErrNotSent) {
			err = problem
		}
	}
	if err != nil {
		return nil, err
	}
	maps.Copy(own, outer)
	c.variables = own
	values, err := c.combine(names)
	delete(values, "name")
	for _, service := range (document{values: values}).services() {
		service, _ := service.(map[string]any)
		c.rebase(service, c.dir, outerDir)
		if len(own) > len(outer) {
			c.fillIn(service)
		}
	}
	return values, cmp.Or(err, c.err)
}

// fillIn replaces the variables in a service now, and in its env files when those are read.
func (c *composeFiles) fillIn(service map[string]any) {
	if list, isList := service["environment"].([]any); isList {
		for i, entry := range list {
			if name, _ := entry.(string); c.variables[name] != "" {
				list[i] = name + "=${" + name + "}"
			}
		}
	}
	table, _ := service["environment"].(map[string]any)
	for name, value := range table {
		if value == nil && c.variables[name] != "" {
			table[name] = "${" + name + "}"
		}
	}
	maps.Copy(service, c.clone(service, func(text string) string {
		if expanded, isValid := c.attempt(text); isValid {
			return escape(expanded)
		}
		return text
	}).(map[string]any))
	if service != nil && service[ownVariables] == nil {
		service[ownVariables] = c.variables
	}
}

// ownVariables is a key that no file can give a value of its type.
const ownVariables = "x-qubicle-variables"

// attempt is substitute for a value that may never be used. A mistake in it is left for when it is.
func (c *composeFiles) attempt(text string) (expanded string, isValid bool) {
	before := c.err
	expanded = c.substitute(text)
	if before != nil || c.err == nil || c.size > maxExpanded {
		return expanded, true
	}
	c.err = nil
	return text, false
}

func escape(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// clone copies a value, and changes each text in it.
func (c *composeFiles) clone(value any, change func(string) string) any {
	if !c.fits(levelSize) {
		return value
	}
	switch value := value.(type) {
	case string:
		return change(value)
	case []any:
		list := make([]any, len(value))
		for i, inner := range value {
			list[i] = c.clone(inner, change)
		}
		return list
	case map[string]any:
		table := map[string]any{}
		for key, inner := range value {
			table[key] = c.clone(inner, change)
		}
		return table
	}
	return value
}

// extended returns a service of d, whose paths are relative to dir, merged with the one that it extends.
func (c *composeFiles) extended(d document, dir, name string) (map[string]any, error) {
	service, _ := d.services()[name].(map[string]any)
	if service["extends"] == nil {
		return service, nil
	}
	label := fmt.Sprintf("the service %.80q of %s", name, d.name)
	if slices.Contains(c.reading, label) {
		return nil, errors.New(label + " extends itself")
	}
	c.reading = append(c.reading, label)
	defer func() { c.reading = c.reading[:len(c.reading)-1] }()

	t, from, fromDir := c.part(d, "services."+name+".", service), d, dir
	var other string
	if t.isTable("extends") {
		extends := t.Table("extends")
		other = extends.Text("service")
		for _, file := range extends.paths("file", dir) {
			documents, err := c.readDocuments(file)
			if err := cmp.Or(t.Err(), err); err != nil {
				return nil, err
			}
			from, fromDir = append(documents, document{name: file})[0], path.Dir(file)
		}
	} else {
		other = t.Text("extends")
	}
	if _, exists := from.services()[other]; !exists {
		return nil, cmp.Or(t.Err(), c.err, fmt.Errorf("%s extends %.80q, which %s does not have", label, other, from.name))
	}
	base, err := c.extended(from, fromDir, other)
	if err != nil {
		return nil, err
	}
	base, _ = c.clone(base, func(text string) string { return text }).(map[string]any)
	if c.err != nil {
		return nil, c.err
	}
	c.rebase(base, fromDir, dir)
	only := func(service map[string]any) map[string]any {
		return map[string]any{"services": map[string]any{name: service}}
	}
	merged := document{values: only(base)}
	err = document{d.name, only(service), d.replaced}.mergeInto(merged.values)
	service, _ = merged.services()[name].(map[string]any)
	d.services()[name] = service
	return service, err
}

// rebase makes the paths of a service, which are relative to from, relative to another folder.
func (c *composeFiles) rebase(service map[string]any, from, to string) {
	prefix, _ := filepath.Rel("/"+to, "/"+from) // both are absolute
	move := func(value any, key string, isPath func(string) bool) any {
		table, isLong := value.(map[string]any)
		if !isLong {
			table = map[string]any{key: value}
		}
		text, isText := table[key].(string)
		if expanded, _ := c.attempt(text); isText && isPath(expanded) {
			table[key] = "./" + escape(prefix) + "/" + text
		}
		return map[bool]any{true: table, false: table[key]}[isLong]
	}
	if prefix == "." || service == nil {
		return
	}
	if build, isLong := service["build"].(map[string]any); isLong && build["context"] == nil {
		build["context"] = "."
	}
	if service["build"] != nil {
		service["build"] = move(service["build"], "context", isRelative)
	}
	t := Table{values: service}
	for key, moveItem := range map[string]func(any) any{
		"env_file": func(item any) any { return move(item, "path", isRelative) },
		"volumes": func(item any) any {
			return move(item, "source", func(source string) bool { return isInProject(item, source) })
		},
	} {
		if items := t.items(key); items != nil {
			for i, item := range items {
				items[i] = moveItem(item)
			}
			service[key] = items
		}
	}
}

func isRelative(text string) bool {
	return !path.IsAbs(text) && !strings.HasPrefix(text, "~") && !strings.Contains(text, "://")
}

// isInProject reports whether the source of a volume is a relative path. In the short form, one without a dot names a volume.
func isInProject(volume any, source string) bool {
	long, _ := volume.(map[string]any)
	return strings.HasPrefix(source, ".") || long["type"] == "bind" && source != "" && isRelative(source)
}
