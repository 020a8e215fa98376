package devfiles

import (
	"cmp"
	"errors"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/pattern"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
)

// Files returns the text of a file of the project.
type Files func(name string) (string, error)

// Parse reads the devcontainer.json at name, and the files that it names. project is the name of the project's top folder.
func Parse(files Files, name, project string) (c devcontainer.Config, err error) {
	text, err := files(name)
	if err != nil {
		return c, err
	}
	t, err := ParseJSON(name, text)
	if err != nil {
		return c, err
	}
	t.Discard("$schema", "name")
	t.project = project
	dir, place, hasCompose := path.Dir(name), readPlacement(t, project), t.has("dockerComposeFile")
	if hasCompose {
		c, err = parseCompose(files, t, dir, place)
	}
	c.Notices = append(c.Notices, place.settle(&c.Settings)...)
	t.workspace = path.Join(c.Settings.Folder, c.Settings.Subfolder)
	switch {
	case hasCompose:
	case t.has("build") || t.has("dockerFile"):
		build := t.Table("build")
		from, fileKey := build, "dockerfile"
		if t.has("dockerFile") { // the specification's older form
			from, fileKey = t, "dockerFile"
		}
		c.Image, err = parseBuild(files, build, from.path("context", dir, from.Text("context")), from.path(fileKey, dir, cmp.Or(from.Text(fileKey), "Dockerfile")))
	case t.has("image"):
		c.Image.Recipe.Image = t.image()
	default:
		t.fail("image", "is missing, and so are build and dockerComposeFile")
	}
	if err != nil {
		return c, cmp.Or(t.Err(), err)
	}
	recipe := &c.Image.Recipe
	recipe.Dev, recipe.ContainerUser, recipe.RemoteUser = true, cmp.Or(t.Text("containerUser"), recipe.ContainerUser), t.Text("remoteUser")
	recipe.Features = t.Features("features")
	order := t.List("overrideFeatureInstallOrder")
	slices.SortStableFunc(recipe.Features, func(a, b runproto.RecipeFeature) int { // an index of -1 sorts last
		return cmp.Compare(uint(slices.Index(order, FeatureID(a.Source))), uint(slices.Index(order, FeatureID(b.Source))))
	})
	for i, feature := range recipe.Features {
		if strings.HasPrefix(feature.Source, ".") || path.IsAbs(feature.Source) {
			folder := t.path("features", dir, feature.Source)
			recipe.Features[i].Source, c.Image.Inputs = "./"+folder, append(c.Image.Inputs, folder)
		}
	}
	c.Settings.Env = append(c.Settings.Env, t.Env("containerEnv")...)
	c.Settings.RemoteEnv, c.Settings.Steps, c.Settings.Probe = t.Env("remoteEnv"), t.Steps(), t.Probe()
	c.Notices = append(t.Notices(), c.Notices...)
	if len(recipe.Features) > 0 {
		recipe.Locked, err = readLock(files, strings.TrimSuffix(name, ".json")+"-lock.json")
	}
	return c, cmp.Or(t.Err(), err)
}

// readLock returns the digests that a devcontainer-lock.json gives features.
func readLock(files Files, name string) (map[string]string, error) {
	text, err := files(name)
	if errors.Is(err, ErrNotSent) || err == nil && strings.TrimSpace(text) == "" { // an empty one asks for a lock to be written
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	t, err := ParseJSON(name, text)
	if err != nil {
		return nil, err
	}
	locked, features := map[string]string{}, t.Table("features")
	for _, source := range features.Keys() {
		feature := features.Table(source)
		locked[strings.ToLower(source)] = feature.Text("integrity")
		if !digestPattern().MatchString(locked[strings.ToLower(source)]) {
			feature.fail("integrity", "is not sha256: and 64 hexadecimal digits")
		}
	}
	return locked, t.Err()
}

var digestPattern = pattern.Lazy(`^sha256:[0-9a-f]{64}$`)

// Probe returns userEnvProbe.
func (t Table) Probe() string {
	probe := t.Text("userEnvProbe")
	if _, isKnown := runproto.ProbeFlags[probe]; !isKnown && probe != "" {
		t.fail("userEnvProbe", "must be one of %s", strings.Join(slices.Sorted(maps.Keys(runproto.ProbeFlags)), ", "))
	}
	return probe
}

// paths returns a list of them.
func (t Table) paths(key, dir string) (names []string) {
	for _, written := range t.List(key) {
		names = append(names, t.path(key, dir, written))
	}
	return names
}

// path returns a path that was written relative to dir as one from the project's top folder.
func (t Table) path(key, dir, written string) string {
	name := path.Join(dir, written)
	if path.IsAbs(written) || strings.HasPrefix(written, "~") || strings.Contains(written, "://") || strings.HasPrefix(written, "git@") || !filepath.IsLocal(name) || strings.ContainsAny(name, "\n\r\x00") {
		t.fail(key, "names %.200q, which is not inside the project", written)
		return "."
	}
	return name
}

func (t Table) image() string {
	name := t.Text("image")
	switch {
	case name == "" && len(t.unset) > 0:
		t.fail("image", "is empty, because none of your variables is passed, such as %.80s", t.unset[len(t.unset)-1])
	case name == "":
		t.fail("image", "is missing, and so is build")
	case !config.IsImage(name):
		t.fail("image", "is %.100q, which is not the name of an image", name)
	}
	return name
}

func parseBuild(files Files, build Table, context, dockerfile string) (devcontainer.Image, error) {
	recipe := runproto.Recipe{Context: context, Target: build.Text("target"), Args: build.Pairs("args")}
	err := build.Err()
	if err == nil {
		recipe.Dockerfile, err = files(dockerfile)
	}
	if err == nil && strings.TrimSpace(recipe.Dockerfile) == "" {
		err = errors.New(dockerfile + " is empty")
	}
	return devcontainer.Image{Recipe: recipe, Inputs: inputsOf(recipe.Dockerfile, context)}, err
}

// Features returns a table of features and their options.
func (t Table) Features(key string) (features []runproto.RecipeFeature) {
	all := t.Table(key)
	for _, source := range all.Keys() {
		feature := runproto.RecipeFeature{Source: source}
		if all.isTable(source) {
			feature.Options = all.Pairs(source)
		} else if version := all.Text(source); version == "false" {
			continue
		} else if version != "true" {
			feature.Options = map[string]string{"version": version}
		}
		features = append(features, feature)
	}
	return features
}

// FeatureID returns a feature's source without its version.
func FeatureID(source string) string {
	dir, name := path.Split(source)
	if end := strings.IndexAny(name, ":@"); end >= 0 {
		name = name[:end]
	}
	return dir + name
}

// Steps returns the create and start commands. Those that the specification runs side by side run in turn.
func (t Table) Steps() (steps []runproto.Step) {
	for _, phase := range runproto.Phases {
		from, keys := t, []string{phase}
		if t.isTable(phase) {
			from = t.Table(phase)
			keys = from.Keys()
		}
		for _, key := range keys {
			if from.isList(key) {
				steps = append(steps, runproto.Step{Phase: phase, Argv: from.List(key)})
			} else if line := from.Text(key); line != "" {
				steps = append(steps, runproto.Step{Phase: phase, Argv: []string{"/bin/sh", "-c", line}})
			}
		}
	}
	return steps
}

// expandDevcontainer leaves ${containerEnv:NAME} to the guest, and all unknown names to the shell.
func (f *file) expandDevcontainer(text string) string {
	if !strings.Contains(text, "${") {
		return text
	}
	return variablePattern().ReplaceAllStringFunc(text, func(reference string) string {
		switch kind, rest, _ := strings.Cut(reference[2:len(reference)-1], ":"); kind {
		case "localWorkspaceFolder":
			return runproto.Workspace
		case "containerWorkspaceFolder":
			return f.workspace
		case "localWorkspaceFolderBasename":
			return f.project
		case "containerWorkspaceFolderBasename":
			return path.Base(f.workspace)
		case "devcontainerId":
			return path.Base(runproto.Workspace)
		case "localEnv", "env":
			name, fallback, _ := strings.Cut(rest, ":")
			f.unset = append(f.unset, name)
			return fallback
		}
		return reference
	})
}

var variablePattern = pattern.Lazy(`\$\{[^{}]*\}`)
