package inplace

import (
	"strings"
	"testing"

	"qubicle/internal/config"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/project"
)

func TestVerdict(t *testing.T) {
	top := gittest.Isolate(t)
	gittest.Shell(t, top, `mkdir bin other project; touch bin/tool bin/bash other/tool project/tool; chmod +x */*
		ln -s tool bin/alias; ln -s bash bin/wrapper`)
	rules := config.Exec{
		Allow: []config.Command{{top + "/bin/tool", "push"}, {top + "/bin/bash"}, {top + "/bin/wrapper"}, {top + "/project/tool"}},
		Deny:  []config.Command{{"tool", "push", "--force"}},
	}
	proj := project.Project{Root: top + "/project", Subfolder: "."}
	for command, want := range map[string]config.Action{
		"bin/tool push":           config.Allow,
		"bin/tool push origin":    config.Allow,
		"bin/tool":                config.Ask,
		"bin/tool pull":           config.Ask,
		"other/tool push":         config.Ask,
		"project/tool":            config.Ask,
		"bin/bash":                config.Ask,
		"bin/wrapper":             config.Ask,
		"bin/tool push --force":   config.Deny,
		"bin/alias push --force":  config.Deny,
		"other/tool push --force": config.Deny,
	} {
		argv := strings.Fields(command)
		argv[0] = top + "/" + argv[0]
		b, err := NewBypass(t.Context(), proj, argv)
		gittest.Must(t, err)
		if got := b.Verdict(rules); got != want {
			t.Errorf("%s: got %v, want %v", command, got, want)
		}
	}
	_, err := NewBypass(t.Context(), proj, []string{top + "/absent"})
	gittest.WantError(t, err, "command not found")
}
