package devfiles

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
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
	place  *placement
}

// parseCompose reads the Compose files that the devcontainer.json t, in dir, names.
func parseCompose(files Files, t Table, dir string, place *placement) (devcontainer.Config, error) {
	names := t.paths("dockerComposeFile", dir)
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
	c := compose{composeFiles: source, services: top.Table("services"), main: t.Text("service"), seen: map[string]bool{}, place: place}
	wanted := t.List("runServices")
	if wanted == nil { // a service with profiles starts only when it is asked for
		wanted = slices.DeleteFunc(c.services.Keys(), func(name string) bool {
			service, _ := c.services.values[name].(map[string]any)
			profiles := c.table("", map[string]any{"profiles": service["profiles"]}).List("profiles")
			return len(profiles) > 0 && !slices.ContainsFunc(strings.Split(c.variables["COMPOSE_PROFILES"], ","), func(active string) bool {
				return active == "*" || slices.Contains(profiles, active)
			})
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
	conditions := t.dependencies(slices.AppendSeq(c.services.Keys(), maps.Keys(c.seen)))
	c.addNames(t, name, conditions)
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
		c.eachVolume(t, func(source, target string) bool { return c.place.mounts(path.Join(c.dir, source), target) })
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
func (t Table) dependencies(defined []string) map[string]string {
	if t.isList("depends_on") {
		return types.NewMapping(t.List("depends_on"))
	}
	conditions, all := map[string]string{}, t.Table("depends_on")
	for _, name := range all.Keys() {
		dependency := all.Table(name)
		conditions[name] = dependency.Text("condition")
		if dependency.Text("required") == "false" && !slices.Contains(defined, name) {
			delete(conditions, name)
		}
	}
	return conditions
}

// addNames adds the names by which the services find each other. All share one network, so each name leads to all.
func (c *compose) addNames(t Table, name string, dependencies map[string]string) {
	names := []string{t.Text("hostname"), t.Text("container_name")}
	if name == c.main {
		names = append(names, name)
	}
	if t.isTable("networks") {
		networks := t.Table("networks")
		for _, network := range networks.Keys() {
			names = append(names, networks.Table(network).List("aliases")...)
		}
	}
	t.Discard("networks")
	links := t.List("links")
	if mode, _ := t.values["network_mode"].(string); strings.HasPrefix(mode, "service:") {
		links = append(links, strings.TrimPrefix(t.Text("network_mode"), "service:"))
	}
	for _, link := range links {
		other, alias, _ := strings.Cut(link, ":")
		names = append(names, alias)
		if _, isNamed := dependencies[other]; !isNamed {
			dependencies[other] = ""
		}
	}
	for _, name := range names {
		if name != "" && !slices.Contains(c.config.Settings.Hosts, name) {
			c.config.Settings.Hosts = append(c.config.Settings.Hosts, name)
		}
	}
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
	read := c.read
	if build.has("dockerfile_inline") {
		read = func(string) (string, error) { return build.Text("dockerfile_inline"), nil }
	}
	image, err := parseBuild(read, build, context, build.path("dockerfile", context, cmp.Or(build.Text("dockerfile"), "Dockerfile")))
	image.Recipe.Args = args
	return image, err
}

// pairs reads a table, or a list of NAME=value. In both, a NAME with no value is a variable of the .env.
func (c *compose) pairs(t Table, key string) map[string]string {
	if t.isList(key) {
		return types.NewMappingWithEquals(t.List(key)).Resolve(c.lookup).RemoveEmpty().ToMapping()
	}
	pairs, inner := types.MappingWithEquals{}, t.Table(key)
	for _, name := range inner.Keys() {
		isSet, value := inner.has(name), inner.Text(name)
		pairs[name] = map[bool]*string{true: &value}[isSet]
	}
	return pairs.Resolve(c.lookup).RemoveEmpty().ToMapping()
}

func (c *compose) env(t Table) ([]string, error) {
	variables, outer := map[string]string{}, c.variables
	if own, isIncluded := t.take(ownVariables).(map[string]string); isIncluded {
		c.variables = own
	}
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
	c.variables = outer
	maps.Copy(variables, c.pairs(t, "environment"))
	return t.assignments("environment", variables), nil
}

// copyVolumes copies the project's files that a service mounts into its image.
func (c *compose) copyVolumes(t Table, image *devcontainer.Image) {
	c.eachVolume(t, func(written, target string) bool {
		if image.Recipe.Copy == nil {
			image.Recipe.Copy = map[string]string{}
		}
		source := t.path("volumes", c.dir, written)
		image.Recipe.Copy[target], image.Inputs = source, append(image.Inputs, source)
		return true
	})
}

// eachVolume offers each volume whose source is a relative path. The others, and those that use refuses, are left to be skipped.
func (c *compose) eachVolume(t Table, use func(source, target string) bool) {
	type volume struct{ label, source, target string }
	var volumes []volume
	items := t.items("volumes")
	for i, item := range items {
		v := volume{label: strconv.Itoa(i + 1)}
		if long, isLong := item.(map[string]any); isLong {
			v.source, v.target = t.text("volumes", long["source"]), t.text("volumes", long["target"])
		} else if parts := strings.Split(t.text("volumes", item), ":"); len(parts) > 1 {
			v = volume{fmt.Sprint(item), parts[0], parts[1]}
		} else {
			v = volume{label: fmt.Sprint(item), target: parts[0]}
		}
		volumes = append(volumes, v)
	}
	last := map[string]int{} // a later file replaces the volume at a target
	for i, v := range volumes {
		last[v.target] = i
	}
	skipped := t.table(t.prefix+"volumes ", map[string]any{})
	for i, v := range volumes {
		if last[v.target] == i && (!isInProject(items[i], v.source) || !use(v.source, v.target)) {
			skipped.values[v.label] = true
		}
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
