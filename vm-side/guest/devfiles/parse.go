package devfiles

import (
	"cmp"
	"errors"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/pattern"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/devcontainer"
)

// Files returns the text of a file of the project.
type Files func(name string) (string, error)

// Parse reads the project's devcontainer.json, and the files that it names.
func Parse(files Files) (c devcontainer.Config, err error) {
	name := ".devcontainer/devcontainer.json"
	text, err := files(name)
	if errors.Is(err, ErrNotSent) {
		name = ".devcontainer.json"
		text, err = files(name)
	}
	if errors.Is(err, ErrNotSent) {
		return c, failure.Hint(errors.New("the project sends no .devcontainer/devcontainer.json or .devcontainer.json"),
			"add one; if git ignores it, name it with --include")
	} else if err != nil {
		return c, err
	}
	t, err := ParseJSON(name, text)
	if err != nil {
		return c, err
	}
	t.Discard("$schema", "name")
	dir := path.Dir(name)
	switch {
	case t.has("dockerComposeFile"):
		c, err = parseCompose(files, t, dir)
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
	c.Settings.RemoteEnv, c.Settings.Steps = t.Env("remoteEnv"), t.Steps()
	c.Notices = append(t.Notices(), c.Notices...)
	return c, t.Err()
}

// path returns a path that was written relative to dir as one from the project's top folder.
func (t Table) path(key, dir, written string) string {
	name := path.Join(dir, written)
	if path.IsAbs(written) || strings.HasPrefix(written, "~") || !filepath.IsLocal(name) || strings.ContainsAny(name, "\n\r\x00") {
		t.fail(key, "names %.200q, which is not inside the project", written)
		return "."
	}
	return name
}

func (t Table) image() string {
	name := t.Text("image")
	if !config.IsImage(name) {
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
		case "containerWorkspaceFolder", "localWorkspaceFolder":
			return runproto.Workspace
		case "containerWorkspaceFolderBasename", "localWorkspaceFolderBasename", "devcontainerId":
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
