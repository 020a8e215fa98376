package devfiles

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/dotenv"
	"github.com/compose-spec/compose-go/v2/template"
	"go.yaml.in/yaml/v4"

	"qubicle/internal/config"
	"qubicle/internal/failure"
)

// Aliases and variables can multiply a small file, and compose-go bounds neither. So all that is read or
// expanded counts towards maxExpanded. Files and levels of nesting take time too, and so count as some bytes.
const (
	maxExpanded = 8 << 20
	fileSize    = 16 << 10
	levelSize   = 128
)

// composeFiles merges and expands Compose files. It does without compose-go's loader, which opens
// files by itself, and whose schema library would add milliseconds to the start of every sandbox.
type composeFiles struct {
	*file
	files Files
	// dir is what paths are relative to. variables come from the .env there, and from nowhere
	// else. Both change while an included file is read.
	dir       string
	variables map[string]string
	size      int
	// reading has the files and services that are being included or extended.
	reading []string
}

func newComposeFiles(files Files, names []string) *composeFiles {
	c := &composeFiles{files: files, dir: path.Dir(names[0]), variables: map[string]string{}}
	c.file = &file{name: strings.Join(names, " and "), expand: c.substitute}
	return c
}

func (c *composeFiles) load(names []string) (Table, error) {
	if err := c.readEnv(path.Join(c.dir, ".env"), c.variables); err != nil && !errors.Is(err, ErrNotSent) {
		return Table{}, err
	}
	merged, err := c.combine(names)
	c.variables[projectName] = cmp.Or(c.variables[projectName], "devcontainer")
	maps.DeleteFunc(merged, func(key string, _ any) bool { return key == "version" || key == "name" || strings.HasPrefix(key, "x-") })
	return c.table("", merged), err
}

// projectName is the one variable that Compose sets by itself.
const projectName = "COMPOSE_PROJECT_NAME"

// document is one of the YAML documents of a file.
type document struct {
	name   string
	values map[string]any
	// replaced has the paths of the values that are tagged !reset or !override. They take the place of what came before.
	replaced [][]string
}

func (c *composeFiles) readDocuments(name string) (documents []document, err error) {
	untrustedText, err := c.read(name)
	if err != nil {
		return nil, err
	}
	for decoder := yaml.NewDecoder(strings.NewReader(untrustedText)); ; {
		var node yaml.Node
		d := document{name: name, values: map[string]any{}}
		err := decoder.Decode(&node)
		switch {
		case errors.Is(err, io.EOF):
			return documents, nil
		case err == nil && (!c.fits(levelSize) || !c.prepare(&node, 0)):
			return nil, c.err
		case err == nil:
			d.findReplaced(&node, nil)
			dropReset(&node)
			err = node.Decode(&d.values)
		}
		if err != nil {
			return nil, failure.Hint(fmt.Errorf("%s: %s", name, strings.TrimPrefix(err.Error(), "yaml: ")),
				"look at that line and the one before it; YAML takes only plain spaces, and no tabs, to indent and after a colon")
		}
		documents = append(documents, d)
	}
}

func (d *document) findReplaced(node *yaml.Node, at []string) {
	if node.Tag == "!reset" || node.Tag == "!override" {
		d.replaced = append(d.replaced, at)
	} else if node.Alias != nil {
		d.findReplaced(node.Alias, at)
	}
	for i, inner := range node.Content {
		switch {
		case node.Kind == yaml.SequenceNode:
		case node.Kind == yaml.MappingNode && i%2 == 1 && node.Content[i-1].Value == "<<" && inner.Kind == yaml.SequenceNode:
			for _, merged := range inner.Content {
				d.findReplaced(merged, at)
			}
		case node.Kind != yaml.MappingNode || i%2 == 1 && node.Content[i-1].Value == "<<":
			d.findReplaced(inner, at)
		case i%2 == 1:
			d.findReplaced(inner, append(slices.Clip(at), node.Content[i-1].Value))
		}
	}
}

// dropReset leaves out the values that are tagged !reset, and makes those tagged !override ordinary.
func dropReset(node *yaml.Node) {
	step := map[bool]int{false: 1, true: 2}[node.Kind == yaml.MappingNode]
	var kept []*yaml.Node
	for entry := range slices.Chunk(node.Content, step) {
		if value := entry[len(entry)-1]; cmp.Or(value.Alias, value).Tag != "!reset" {
			dropReset(value)
			kept = append(kept, entry...)
		}
	}
	node.Content = kept
	if node.Tag == "!override" {
		node.Tag, node.Style = "", node.Style&^yaml.TaggedStyle
		if node.Kind == yaml.ScalarNode && node.Value != "null" {
			node.Tag = "!!str"
		}
	}
}

// prepare makes numbers and dates text, so that a password such as 0123 or a tag such as 1.10 stays the
// same. It reports whether the node fits, counting each value with the keys that lead to it.
func (c *composeFiles) prepare(node *yaml.Node, pathSize int) bool {
	if slices.Contains([]string{"!!int", "!!float", "!!timestamp"}, node.Tag) {
		node.Tag = "!!str"
	}
	if !c.fits(pathSize+len(node.Value)) || node.Alias != nil && !c.prepare(node.Alias, pathSize) {
		return false
	}
	for i, inner := range node.Content {
		key := ""
		if node.Kind == yaml.MappingNode && i%2 == 1 {
			key = node.Content[i-1].Value
		}
		if key == "<<" && inner.Alias != nil && inner.Alias.Kind == yaml.SequenceNode { // which Compose takes, and the library does not
			inner, node.Content[i] = inner.Alias, inner.Alias
		}
		if !c.prepare(inner, pathSize+levelSize+len(key)) {
			return false
		}
	}
	return true
}

// fits counts size towards maxExpanded, and records the error if that is exceeded.
func (c *composeFiles) fits(size int) bool {
	c.size += size
	if c.size > maxExpanded && c.err == nil {
		c.err = failure.Hint(fmt.Errorf("%.200s is too large once its aliases, variables and other files are filled in; the limit is %s", c.name, config.Size(maxExpanded)),
			"look for aliases or variables that repeat each other, or name a smaller file in dockerComposeFile")
	}
	return c.size <= maxExpanded
}

// fitsExpansion counts a line once for each ${ in it, because compose-go scans it that often.
func (c *composeFiles) fitsExpansion(text string) bool {
	size := 0
	for line := range strings.Lines(text) {
		size += len(line) * strings.Count(line, "${")
	}
	return c.fits(size)
}

func (c *composeFiles) read(name string) (string, error) {
	text, err := c.files(name)
	if !c.fits(fileSize + len(text)) {
		return "", c.err
	}
	return text, err
}

// readEnv adds the variables of a file to into. They may refer to those that are there, and to the .env.
func (c *composeFiles) readEnv(name string, into map[string]string) error {
	untrustedText, err := c.read(name)
	if err != nil || !c.fitsExpansion(untrustedText) {
		return cmp.Or(err, c.err)
	}
	err = dotenv.ParseWithFormat(strings.NewReader(untrustedText), name, into, func(variable string) (string, bool) {
		if value, isSet := into[variable]; isSet {
			return c.use(value), true
		}
		return c.lookup(variable)
	}, dotenv.DotEnv)
	if err != nil { // the library would quote the line, which may be a secret
		return fmt.Errorf("%s has a line that is not NAME=value, or whose ${...} is wrong or requires a variable that is not set", name)
	}
	return c.err
}

func (c *composeFiles) lookup(name string) (string, bool) {
	value, isSet := c.variables[name]
	if !isSet {
		c.unset = append(c.unset, name)
	}
	return c.use(value), isSet
}

// use returns a variable's value, if it fits.
func (c *composeFiles) use(value string) string {
	if !c.fits(len(value)) {
		return ""
	}
	return value
}

// substitute is called only for the values that are used, so a mistake in a skipped one does no harm.
func (c *composeFiles) substitute(text string) string {
	if !c.fitsExpansion(text) {
		return ""
	}
	expanded, err := template.Substitute(text, c.lookup)
	if err != nil && c.err == nil {
		c.err = failure.Hint(fmt.Errorf("%s: %.200s", c.name, err.Error()), "variables come only from a .env that is sent, beside the first Compose file; $$ is a dollar sign")
	}
	return expanded
}
