package devcontainer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/google/shlex"
	"github.com/joho/godotenv"
	"go.yaml.in/yaml/v3"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
)

// compose reads the services of Compose files. Paths in all of them are relative to dir.
type compose struct {
	files    Files
	dir      string
	services Table
	// main is the service that the command runs in. seen has those that have been added.
	main   string
	seen   map[string]bool
	config Config
}

// parseCompose reads the Compose files that the devcontainer.json t, in dir, names.
func parseCompose(files Files, t Table, dir string) (Config, error) {
	var names []string
	for _, written := range t.List("dockerComposeFile") {
		names = append(names, t.path("dockerComposeFile", dir, written))
	}
	if len(names) == 0 {
		t.fail("dockerComposeFile", "names no file")
	}
	if t.Err() != nil {
		return Config{}, t.Err()
	}
	top, err := loadCompose(files, names)
	if err != nil {
		return Config{}, err
	}
	c := compose{files: files, dir: path.Dir(names[0]), services: top.Table("services"), main: t.Text("service"), seen: map[string]bool{}}
	wanted := t.List("runServices")
	if wanted == nil { // a service with profiles starts only when it is asked for
		wanted = slices.DeleteFunc(c.services.Keys(), func(name string) bool {
			service, _ := c.services.values[name].(map[string]any)
			return service["profiles"] != nil
		})
	}
	for _, name := range append([]string{c.main}, wanted...) {
		if err := c.add(name); err != nil {
			return Config{}, err
		}
	}
	c.config.Notices = top.Notices()
	return c.config, top.Err()
}

// loadCompose merges the files. Their variables come from a .env beside the first, and from nowhere else.
func loadCompose(files Files, names []string) (Table, error) {
	merged := map[string]any{}
	for _, name := range names {
		text, err := files(name)
		if err != nil {
			return Table{}, err
		}
		var document yaml.Node
		var values map[string]any
		err = yaml.Unmarshal([]byte(text), &document)
		if err == nil {
			keepAsWritten(&document)
			err = document.Decode(&values)
		}
		if err != nil {
			return Table{}, failure.Hint(fmt.Errorf("%s: %s", name, strings.TrimPrefix(err.Error(), "yaml: ")),
				"look at that line and the one before it; YAML takes only plain spaces, and no tabs, to indent and after a colon")
		}
		merge(merged, values)
	}
	variables, err := readEnvFile(files, path.Join(path.Dir(names[0]), ".env"))
	if err != nil && !errors.Is(err, ErrNotSent) {
		return Table{}, err
	}
	maps.DeleteFunc(merged, func(key string, _ any) bool { return key == "version" || key == "name" || strings.HasPrefix(key, "x-") })
	f := &file{name: strings.Join(names, " and ")}
	f.expand = func(text string) string { return f.expandCompose(text, variables) }
	return f.table("", merged), nil
}

// keepAsWritten makes numbers and dates text, so that a password such as 0123 or a tag such as 1.10 stays the same.
func keepAsWritten(node *yaml.Node) {
	if slices.Contains([]string{"!!int", "!!float", "!!timestamp"}, node.Tag) {
		node.Tag = "!!str"
	}
	for _, inner := range node.Content {
		keepAsWritten(inner)
	}
}

// merge lays from over into. It turns the lists of NAME=value, which Compose merges by name, into tables.
func merge(into, from map[string]any) {
	for key, value := range from {
		if items, isList := value.([]any); isList && slices.Contains([]string{"environment", "args", "depends_on"}, key) {
			pairs := map[string]any{}
			for _, item := range items {
				name, text, hasValue := strings.Cut(fmt.Sprint(item), "=")
				switch {
				case hasValue:
					pairs[name] = text
				case key == "depends_on":
					pairs[name] = nil
				default:
					pairs[name] = "${" + name + "}"
				}
			}
			value = pairs
		}
		if context, isText := value.(string); isText && key == "build" {
			value = map[string]any{"context": context}
		}
		if key == "env_file" || key == "volumes" && into[key] != nil {
			value = appendItems(into[key], value)
		}
		if inner, isTable := value.(map[string]any); isTable {
			earlier, _ := into[key].(map[string]any)
			if earlier == nil {
				earlier = map[string]any{}
			}
			merge(earlier, inner)
			value = earlier
		}
		into[key] = value
	}
}

// appendItems joins two lists, for each of which a text may stand. It returns any other value as it is.
func appendItems(earlier, later any) any {
	items, _ := earlier.([]any)
	switch later := later.(type) {
	case string:
		return append(slices.Clip(items), later)
	case []any:
		return slices.Concat(items, later)
	}
	return later
}

// expandCompose replaces $NAME and ${...}. A default may hold more of them.
func (f *file) expandCompose(text string, variables map[string]string) string {
	// os.Expand ends a reference at its first brace, so the inner ones go first.
	for range 8 {
		inner := strings.LastIndex(text, "${")
		outer := strings.LastIndex(text[:max(inner, 0)], "${")
		length := strings.IndexByte(text[max(inner, 0):], '}')
		if outer < 0 || length < 0 || strings.Contains(text[outer:inner], "}") {
			break
		}
		text = text[:inner] + f.composeVariable(text[inner+2:inner+length], variables) + text[inner+length+1:]
	}
	return os.Expand(text, func(reference string) string { return f.composeVariable(reference, variables) })
}

// composeVariable returns the value of NAME, NAME:-DEFAULT and their like.
func (f *file) composeVariable(reference string, variables map[string]string) string {
	end := strings.IndexAny(reference+":", ":-+?")
	name, operation := reference[:end], reference[end:]
	value, isSet := variables[name]
	if rest, alsoEmpty := strings.CutPrefix(operation, ":"); alsoEmpty {
		operation, isSet = rest, value != ""
	}
	switch {
	case reference == "$":
		return reference
	case strings.HasPrefix(operation, "-") && !isSet, strings.HasPrefix(operation, "+") && isSet:
		return operation[1:]
	case !isSet:
		f.unset = append(f.unset, name)
	}
	return value
}

func readEnvFile(files Files, name string) (map[string]string, error) {
	text, err := files(name)
	if err != nil {
		return nil, err
	}
	variables, err := godotenv.Unmarshal(text)
	if err != nil {
		return nil, fmt.Errorf("%s has a line that is not NAME=value", name) // the library would quote the line, which may be a secret
	}
	return variables, nil
}

// add adds a service after those that it depends on.
func (c *compose) add(name string) error {
	if c.seen[name] {
		return nil
	} else if !c.services.has(name) {
		return fmt.Errorf("%s has no service %.80q; check service and runServices in devcontainer.json, and depends_on", c.services.name, name)
	}
	c.seen[name] = true
	t := c.services.Table(name)
	t.Discard("profiles")
	dependencies := t.Table("depends_on")
	for _, other := range dependencies.Keys() {
		completes := dependencies.Table(other).Text("condition") == "service_completed_successfully" // for the others, it is ready first
		if err := c.add(other); err != nil {
			return err
		}
		if i := slices.IndexFunc(c.config.Services, func(s Service) bool { return s.Sidecar.Name == other }); i >= 0 && completes {
			c.config.Services[i].Sidecar.Completes = true
		}
	}
	image, err := c.image(t)
	if err != nil {
		return err
	}
	env, err := c.env(t)
	if name == c.main {
		image.Recipe.ContainerUser = t.Text("user")
		c.config.Image, c.config.Settings.Env = image, env
		return err
	}
	sidecar := runproto.Sidecar{Name: name, Env: env, Command: t.words("command"), User: t.Text("user"), Dir: t.Text("working_dir"), Ready: t.healthCheck()}
	if t.has("entrypoint") {
		sidecar.Entrypoint = append([]string{}, t.words("entrypoint")...)
	}
	c.copyVolumes(t, &image)
	c.config.Services = append(c.config.Services, Service{sidecar, image})
	return err
}

func (c *compose) image(t Table) (Image, error) {
	if !t.has("build") {
		return Image{Recipe: runproto.Recipe{Image: t.image()}}, t.Err()
	}
	build := t.Table("build")
	context := build.path("context", c.dir, build.Text("context"))
	return parseBuild(c.files, build, context, build.path("dockerfile", context, cmp.Or(build.Text("dockerfile"), "Dockerfile")))
}

func (c *compose) env(t Table) ([]string, error) {
	variables := map[string]string{}
	files, _ := t.take("env_file").([]any)
	for _, item := range files {
		long, isLong := item.(map[string]any)
		if isLong {
			item = long["path"]
		}
		more, err := readEnvFile(c.files, t.path("env_file", c.dir, t.text("env_file", item)))
		if err != nil && (long["required"] != false || !errors.Is(err, ErrNotSent)) {
			return nil, cmp.Or(t.Err(), err)
		}
		maps.Copy(variables, more)
	}
	maps.Copy(variables, t.Pairs("environment"))
	return t.assignments("environment", variables), nil
}

// copyVolumes copies the project's files that a service mounts into its image. Other volumes are left to be skipped.
func (c *compose) copyVolumes(t Table, image *Image) {
	volumes, _ := t.take("volumes").([]any)
	skipped := t.table(t.prefix+"volumes ", map[string]any{})
	for i, volume := range volumes {
		written, _ := volume.(string)
		parts := strings.Split(t.expand(written), ":")
		if len(parts) < 2 || !strings.HasPrefix(written, ".") {
			skipped.values[cmp.Or(written, fmt.Sprint(i+1))] = volume
			continue
		}
		if image.Recipe.Copy == nil {
			image.Recipe.Copy = map[string]string{}
		}
		source := t.path("volumes", c.dir, parts[0])
		image.Recipe.Copy[parts[1]], image.Inputs = source, append(image.Inputs, source)
	}
}

// words returns a command, which Compose splits as a shell would.
func (t Table) words(key string) []string {
	if t.isList(key) {
		return t.List(key)
	}
	words, err := shlex.Split(t.Text(key))
	if err != nil {
		t.fail(key, "has a quote that is not closed")
	}
	return words
}

func (t Table) healthCheck() []string {
	check := t.Table("healthcheck")
	isList := check.isList("test")
	switch test := check.List("test"); {
	case len(test) == 0 || check.Text("disable") == "true" || test[0] == "NONE":
		return nil
	case !isList:
		return []string{"/bin/sh", "-c", test[0]}
	case test[0] == "CMD-SHELL":
		return []string{"/bin/sh", "-c", strings.Join(test[1:], " ")}
	default:
		return test[1:]
	}
}
