package launch

import (
	"strings"
	"testing"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/sandbox"
)

func TestReadOnlyPathsThatAreRefused(t *testing.T) {
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, `ln -s "$HOME" link`)
	for name, want := range map[string]string{"~": "whole home folder", "/": "whole home folder", dir + "/link": "whole home folder", "~/absent": "it must exist"} {
		_, _, err := Plan{ReadOnly: []string{name}, NoToolchains: true}.WithPrograms(sandbox.View{})
		gittest.WantError(t, err, want)
	}
}

func TestNoMountLeadsThroughALinkOfTheAgents(t *testing.T) {
	dir := t.TempDir()
	gittest.Shell(t, dir, "mkdir -p plain/below; ln -s plain link")
	check := func(target string) error {
		var view sandbox.View
		view.Add(sandbox.Writable, dir, "/home/agent")
		view.Add(sandbox.ReadOnly, "/tools", "/home/agent/"+target)
		return checkMountPoints(view)
	}
	gittest.Must(t, check("plain/below"))
	gittest.WantError(t, check("link"), "a link in the guest")
	gittest.WantError(t, check("link/below"), "a link in the guest")
}

func TestOnlyVersionsAreCopiedFromMise(t *testing.T) {
	gittest.Isolate(t)
	gittest.Shell(t, Home(), `mkdir -p .config/mise src/project; echo 22 >src/.nvmrc
printf '[tools]\ngo = "1.26"\n[env]\nTOKEN = "secret"\n' | tee mise.toml src/.mise.toml >.config/mise/config.toml`)
	files := toolchainFiles(sandbox.View{Project: Home() + "/src/project"}, nil)
	if len(files) != 4 {
		t.Errorf("got %d files, want 4", len(files))
	}
	for _, file := range files {
		if text := string(file.Content); strings.Contains(text, "secret") || !strings.Contains(text, "1.26") && text != "22\n" {
			t.Errorf("%s holds %q", file.Path, text)
		}
	}
}

func TestExpandContainerEnv(t *testing.T) {
	env := []string{"A=first", "A=last", "LOOP=${containerEnv:LOOP}"}
	for text, want := range map[string]string{
		"${containerEnv:A}:${containerEnv:B}:${containerEnv:B:x:y}": "last::x:y",
		"${containerEnv:LOOP}":      "${containerEnv:LOOP}",
		"${other} ${containerEnv:A": "${other} ${containerEnv:A",
	} {
		if got := expandContainerEnv(text, env); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}

func TestASidecarsCommandCombinesAsInDocker(t *testing.T) {
	image := runproto.ImageConfig{Entrypoint: []string{"entry"}, Cmd: []string{"default"}}
	for want, s := range map[string]runproto.Sidecar{
		"entry default": {},
		"entry own":     {Command: []string{"own"}},
		"other":         {Entrypoint: []string{"other"}},
		"own":           {Entrypoint: []string{}, Command: []string{"own"}},
	} {
		if got := strings.Join(sidecarJob(s, image).Argv, " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
