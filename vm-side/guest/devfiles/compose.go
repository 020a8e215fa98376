package devfiles

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
)

// compose takes the keys that Qubicle uses from the services of Compose files.
type compose struct {
	*composeFiles
	services Table
	// main is the service that the command runs in. seen has those that have been added.
	main   string
	seen   map[string]bool
	config devcontainer.Config
}

// parseCompose reads the Compose files that the devcontainer.json t, in dir, names.
func parseCompose(files Files, t Table, dir string) (devcontainer.Config, error) {
	var names []string
	for _, written := range t.List("dockerComposeFile") {
		names = append(names, t.path("dockerComposeFile", dir, written))
	}
	if len(names) == 0 {
		t.fail("dockerComposeFile", "names no file")
	}
	if t.Err() != nil {
		return devcontainer.Config{}, t.Err()
	}
	source := newComposeFiles(files, names)
	top, err := source.load(names)
	if err != nil {
		return devcontainer.Config{}, err
	}
	c := compose{composeFiles: source, services: top.Table("services"), main: t.Text("service"), seen: map[string]bool{}}
	wanted := t.List("runServices")
	if wanted == nil { // a service with profiles starts only when it is asked for
		wanted = slices.DeleteFunc(c.services.Keys(), func(name string) bool {
			service, _ := c.services.values[name].(map[string]any)
			return service["profiles"] != nil
		})
	}
	for _, name := range append([]string{c.main}, wanted...) {
		if err := c.add(name); err != nil {
			return devcontainer.Config{}, err
		}
	}
	c.config.Notices = top.Notices()
	return c.config, top.Err()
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
	conditions := t.dependencies()
	for _, other := range slices.Sorted(maps.Keys(conditions)) {
		completes := conditions[other] == types.ServiceConditionCompletedSuccessfully // for the others, it is ready first
		if err := c.add(other); err != nil {
			return err
		}
		if i := slices.IndexFunc(c.config.Services, func(s devcontainer.Service) bool { return s.Sidecar.Name == other }); i >= 0 && completes {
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
	c.config.Services = append(c.config.Services, devcontainer.Service{Sidecar: sidecar, Image: image})
	return err
}

// dependencies returns the services that this one depends on, each with its condition.
func (t Table) dependencies() map[string]string {
	if t.isList("depends_on") {
		return types.NewMapping(t.List("depends_on"))
	}
	conditions, all := map[string]string{}, t.Table("depends_on")
	for _, name := range all.Keys() {
		dependency := all.Table(name)
		conditions[name] = dependency.Text("condition")
		dependency.Discard("required") // merging adds it, and every dependency is required here
	}
	return conditions
}

func (c *compose) image(t Table) (devcontainer.Image, error) {
	if !t.has("build") {
		return devcontainer.Image{Recipe: runproto.Recipe{Image: t.image()}}, t.Err()
	}
	if context, isShort := t.values["build"].(string); isShort {
		t.values["build"] = map[string]any{"context": context}
	}
	build := t.Table("build")
	context, args := build.path("context", c.dir, build.Text("context")), c.pairs(build, "args")
	image, err := parseBuild(c.read, build, context, build.path("dockerfile", context, cmp.Or(build.Text("dockerfile"), "Dockerfile")))
	image.Recipe.Args = args
	return image, err
}

// pairs reads a table, or a list of NAME=value in which a bare NAME is a variable of the .env.
func (c *compose) pairs(t Table, key string) map[string]string {
	if !t.isList(key) {
		return t.Pairs(key)
	}
	return types.NewMappingWithEquals(t.List(key)).Resolve(c.lookup).RemoveEmpty().ToMapping()
}

func (c *compose) env(t Table) ([]string, error) {
	variables := map[string]string{}
	for _, item := range t.items("env_file") {
		long, isLong := item.(map[string]any)
		if isLong {
			item = long["path"]
		}
		err := c.readEnv(t.path("env_file", c.dir, t.text("env_file", item)), variables)
		if err != nil && (long["required"] != false || !errors.Is(err, ErrNotSent)) {
			return nil, cmp.Or(t.Err(), err)
		}
	}
	maps.Copy(variables, c.pairs(t, "environment"))
	return t.assignments("environment", variables), nil
}

// copyVolumes copies the project's files that a service mounts into its image. Other volumes are left to be skipped.
func (c *compose) copyVolumes(t Table, image *devcontainer.Image) {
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
	var words types.ShellCommand
	if words.DecodeMapstructure(t.Text(key)) != nil {
		t.fail(key, "has a quote that is not closed, or a bracket outside quotes")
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
