package builder

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"qubicle/qrexec-services/runproto"
)

func TestFeaturesComeWithTheirDependenciesAndInOrder(t *testing.T) {
	registry := newRegistry(t)
	at := registry.address + "/"
	registry.publish(t, "last", fmt.Sprintf(`{"installsAfter": [%q, %q]}`, at+"tool", at+"unused"))
	registry.publish(t, "tool", fmt.Sprintf(`{"dependsOn": {%q: {"size": 2}}, "options": {"a": {"default": true}, "b": {"default": "x"}}}`, at+"base:1"))
	registry.publish(t, "base", "{}")
	features, err := fetchAll([]runproto.RecipeFeature{
		{Source: at + "last:1"}, {Source: at + "tool:1", Options: map[string]string{"b": "y"}}, {Source: at + "last:1"},
		{Source: at + "base:1", Options: map[string]string{"size": "1"}},
	}, nil, t.TempDir())
	must(t, err)
	got := ""
	for _, f := range inOrder(features) {
		got += fmt.Sprintln(path.Base(f.Source), f.Options)
	}
	if want := "base:1 map[size:1]\nbase:1 map[size:2]\ntool:1 map[a:true b:y]\nlast:1 map[]\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestACircleOfFeaturesIsBrokenAtTheFirst(t *testing.T) {
	after := func(source, other string) feature {
		return feature{RecipeFeature: runproto.RecipeFeature{Source: source}, folder: source, after: []string{other}}
	}
	got := ""
	for _, f := range inOrder([]feature{after("a", "b"), after("b", "c"), after("c", "a")}) {
		got += f.Source
	}
	if got != "acb" {
		t.Errorf("got %s", got)
	}
}

func TestAVariableIsDefinedBeforeItIsUsed(t *testing.T) {
	got := definedFirst([]string{"BIN=$ROOT/bin", "PATH=${BIN}:${PATH}", "ROOT=/opt"})
	if want := "ROOT=/opt BIN=$ROOT/bin PATH=${BIN}:${PATH}"; strings.Join(got, " ") != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnOptionsVariableIsNamedByTheSpecification(t *testing.T) {
	for option, want := range map[string]string{"version": "VERSION", "my-name.2": "MY_NAME_2", "3_d": "_D", "é=": "_"} {
		if got := optionVariable(option); got != want {
			t.Errorf("%s: got %s, want %s", option, got, want)
		}
	}
}

func TestAnImagesMetadataIsMerged(t *testing.T) {
	for label, want := range map[string]string{
		"":                      `"" "" [] [] 0`,
		`{"remoteUser": "dev"}`: `"" "dev" [] [] 0`,
		`[{"id": "a", "remoteUser": "a", "containerUser": "root", "containerEnv": {"A": 1}, "onCreateCommand": "a"},
			{"remoteUser": "b", "remoteEnv": {"B": "2"}, "postStartCommand": ["b"]}]`: `"root" "b" [A=1] [B=2] 2`,
	} {
		dev, containerUser, remoteUser, err := readMetadata(label)
		must(t, err)
		if got := fmt.Sprintf("%q %q %v %v %d", containerUser, remoteUser, dev.Env, dev.RemoteEnv, len(dev.Steps)); got != want {
			t.Errorf("%s: got %s, want %s", label, got, want)
		}
	}
}

func TestBadMetadataIsRefused(t *testing.T) {
	for label, want := range map[string]string{
		"[1]":                   "devcontainer.metadata is not a JSON object",
		`{"remoteUser": ["a"]}`: "devcontainer.metadata: remoteUser must be text",
	} {
		if _, _, _, err := readMetadata(label); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", label, err, want)
		}
	}
}
