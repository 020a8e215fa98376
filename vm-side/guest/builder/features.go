package builder

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/configfile"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/devfiles"
)

const maxFeatures = 100

// installScript is added to each feature's folder, and runs in the image.
const installScript = `home() { while IFS=: read -r name _ id _ _ dir _; do case $1 in "$name" | "$id") echo "$dir"; return ;; esac; done </etc/passwd; }
export _REMOTE_USER_HOME="$(home "$_REMOTE_USER")" _CONTAINER_USER_HOME="$(home "$_CONTAINER_USER")"
cd "${0%/*}" && chmod +x install.sh && ./install.sh && rm -rf "${0%/*}"
`

const installScriptName = "/.qubicle-install"

// feature is one that has been fetched into the stage.
type feature struct {
	runproto.RecipeFeature
	// given has the options without their defaults. With others, it is another feature.
	given map[string]string
	// digest is empty unless a lock file has one.
	digest string
	folder string
	// after has the IDs of the features that go first, if they are installed at all.
	after []string
	env   []string
	steps []runproto.Step
}

// addDevcontainer installs the features, and chooses the user as the specification does.
func addDevcontainer(image string, base runproto.ImageConfig, recipe runproto.Recipe) (_ string, config runproto.ImageConfig, err error) {
	dev, containerUser, remoteUser, err := readMetadata(base.Labels["devcontainer.metadata"])
	if err != nil {
		return "", config, err
	}
	containerUser = cmp.Or(recipe.ContainerUser, containerUser, base.User, "root")
	remoteUser = cmp.Or(recipe.RemoteUser, remoteUser, containerUser)
	features, err := fetchAll(recipe.Features, recipe.Locked, workDir+"/stage")
	if err != nil {
		return "", config, err
	}
	dockerfile := "FROM " + image + "\nUSER root\n"
	for _, f := range inOrder(features) {
		for _, entry := range definedFirst(f.env) { // the Dockerfile expands ${PATH} in these
			name, value, _ := strings.Cut(entry, "=")
			dockerfile += "ENV " + name + "=" + strconv.Quote(value) + "\n"
		}
		inImage, command := "/tmp/qubicle-feature-"+f.folder, []string{"env", "_CONTAINER_USER=" + containerUser, "_REMOTE_USER=" + remoteUser}
		for _, name := range slices.Sorted(maps.Keys(f.Options)) {
			command = append(command, optionVariable(name)+"="+f.Options[name])
		}
		dockerfile += instruction("COPY", f.folder, inImage) + instruction("RUN", append(command, "/bin/sh", inImage+installScriptName)...)
		dev.Steps = append(dev.Steps, f.steps...)
	}
	if len(features) > 0 {
		image, err = build(dockerfile, workDir+"/stage")
	}
	if err == nil {
		config, err = inspect(image)
	}
	config.User, config.Dev = remoteUser, dev
	return image, config, err
}

// readMetadata reads the settings that a base image carries in a label.
func readMetadata(label string) (dev runproto.Devcontainer, containerUser, remoteUser string, err error) {
	var entries []json.RawMessage
	if label != "" && json.Unmarshal([]byte(label), &entries) != nil {
		entries = []json.RawMessage{[]byte(label)}
	}
	for _, entry := range entries {
		t, err := devfiles.ParseJSON("the image's devcontainer.metadata", string(entry))
		if err != nil {
			return dev, "", "", err
		}
		t.Discard("id")
		containerUser, remoteUser = cmp.Or(t.Text("containerUser"), containerUser), cmp.Or(t.Text("remoteUser"), remoteUser)
		dev.Env, dev.RemoteEnv = append(dev.Env, t.Env("containerEnv")...), append(dev.RemoteEnv, t.Env("remoteEnv")...)
		dev.Steps, dev.Probe = append(dev.Steps, t.Steps()...), cmp.Or(t.Probe(), dev.Probe)
		if err := finish(t); err != nil {
			return dev, "", "", err
		}
	}
	return dev, containerUser, remoteUser, nil
}

func finish(t devfiles.Table) error {
	for _, notice := range t.Notices() {
		fmt.Fprintln(os.Stderr, notice)
	}
	return t.Err()
}

// fetchAll also fetches the features that those depend on.
func fetchAll(wanted []runproto.RecipeFeature, locked map[string]string, stage string) (features []feature, err error) {
	for ; len(wanted) > 0; wanted = wanted[1:] {
		f := feature{RecipeFeature: wanted[0], given: wanted[0].Options, digest: locked[strings.ToLower(wanted[0].Source)], folder: strconv.Itoa(len(features))}
		if slices.ContainsFunc(features, func(other feature) bool { return other.Source == f.Source && maps.Equal(other.given, f.given) }) {
			continue
		} else if len(features) == maxFeatures {
			return nil, fmt.Errorf("there are more than %d features", maxFeatures)
		}
		dependencies, err := f.load(filepath.Join(stage, f.folder))
		if err != nil {
			return nil, fmt.Errorf("the feature %s: %w", f.Source, err)
		}
		features, wanted = append(features, f), append(wanted, dependencies...)
	}
	return features, nil
}

func (f *feature) load(dir string) (dependencies []runproto.RecipeFeature, err error) {
	if err := fetch(f.Source, f.digest, dir); err != nil {
		return nil, err
	}
	if err := os.WriteFile(dir+installScriptName, []byte(installScript), 0o644); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(dir + "/devcontainer-feature.json")
	if err != nil {
		return nil, errors.New("it has no devcontainer-feature.json")
	}
	t, err := devfiles.ParseJSON(f.Source, configfile.AsUTF8(text))
	if err != nil {
		return nil, err
	}
	t.Discard("id", "version", "name", "description", "documentationURL", "licenseURL", "keywords", "legacyIds")
	defaults, options := map[string]string{}, t.Table("options")
	for _, name := range options.Keys() {
		option := options.Table(name)
		defaults[name] = option.Text("default")
		option.Discard(option.Keys()...)
	}
	maps.Copy(defaults, f.Options)
	f.Options, f.after, f.env, f.steps = defaults, t.List("installsAfter"), t.Env("containerEnv"), t.Steps()
	dependencies = t.Features("dependsOn")
	for _, dependency := range dependencies {
		f.after = append(f.after, devfiles.FeatureID(dependency.Source))
	}
	return dependencies, finish(t)
}

func inOrder(features []feature) []feature {
	return sortAfter(features, func(f, other feature) bool {
		return f.folder != other.folder && slices.Contains(f.after, devfiles.FeatureID(other.Source))
	})
}

// definedFirst puts each NAME=value before those that refer to it.
func definedFirst(env []string) []string {
	return sortAfter(env, func(entry, other string) bool {
		name, _, _ := strings.Cut(other, "=")
		return entry != other && (strings.Contains(entry, "${"+name+"}") || strings.Contains(entry, "$"+name))
	})
}

// sortAfter keeps the order of items, except where one must follow another. It breaks a circle at the first item.
func sortAfter[T any](items []T, follows func(item, other T) bool) (ordered []T) {
	for items = slices.Clone(items); len(items) > 0; {
		next := max(0, slices.IndexFunc(items, func(item T) bool {
			return !slices.ContainsFunc(items, func(other T) bool { return follows(item, other) })
		}))
		ordered = append(ordered, items[next])
		items = slices.Delete(items, next, next+1)
	}
	return ordered
}

// optionVariable returns the specification's name for the variable of an option.
func optionVariable(option string) string {
	name := strings.Map(func(r rune) rune {
		if syntax.Alphanumeric.Matches(string(r)) {
			return r
		}
		return '_'
	}, option)
	if rest := strings.TrimLeft(name, string(syntax.Digits)+"_"); rest != name {
		name = "_" + rest
	}
	return strings.ToUpper(name)
}
