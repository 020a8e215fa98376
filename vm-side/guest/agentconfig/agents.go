// Package agentconfig gives coding agents the variables and settings files that they need
// on their first start in an empty home.
package agentconfig

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/agentfile"
	"qubicle/vm-side/sandbox"
)

// Placeholder stands for every API key in the guest.
const Placeholder = "qubicle-placeholder-not-a-key"

// noAPI is the URL of an API that the gateway does not offer. Nothing listens there.
const noAPI = "http://127.0.0.1:1"

// Guest has what an agent's settings can refer to.
type Guest struct {
	// URLs has the local URL of each API that the gateway offers.
	URLs map[string]string
	// Project is the project's top folder, and Dir is where the command starts.
	Project, Dir string
	Say          func(string)
}

// Configure adds to job the settings of custom, which may be nil, and of every built-in
// agent that can use one of the APIs. It does not select those by the command, which may
// be a shell that starts any of them.
func (g Guest) Configure(job *sandbox.Job, custom *runproto.Agent) error {
	agents, err := g.agents(custom)
	if err != nil {
		return err
	}
	var env []string
	for _, agent := range agents {
		pairs := []string{"${dir}", g.Dir, "${project}", g.Project, "${key}", Placeholder}
		for _, api := range agent.APIs {
			pairs = append(pairs, "${"+api+"}", cmp.Or(g.URLs[api], noAPI))
		}
		fill := strings.NewReplacer(pairs...).Replace
		for _, entry := range agent.Env {
			env = append(env, fill(string(entry)))
		}
		for _, name := range slices.Sorted(maps.Keys(agent.Settings)) {
			if err := g.addSettings(job, path.Clean(name), expand(agent.Settings[name], fill).(table)); err != nil {
				return err
			}
		}
	}
	job.Env = append(env, job.Env...)
	return nil
}

func (g Guest) agents(custom *runproto.Agent) (agents []config.Agent, err error) {
	usable := func(apis []string) bool {
		return slices.ContainsFunc(apis, func(api string) bool { return g.URLs[api] != "" })
	}
	if len(g.URLs) > 0 {
		builtin := config.BuiltinAgents()
		for _, name := range slices.Sorted(maps.Keys(builtin)) {
			if usable(builtin[name].APIs) && (custom == nil || custom.Name != name) {
				agents = append(agents, builtin[name])
			}
		}
	}
	if custom == nil {
		return agents, nil
	}
	if len(custom.APIs) > 0 && !usable(custom.APIs) {
		g.Say(fmt.Sprintf("the gateway offers no API that the agent %s uses: %s", custom.Name, strings.Join(custom.APIs, ", ")))
	}
	agent := config.Agent{APIs: custom.APIs}
	for _, entry := range custom.Env {
		agent.Env = append(agent.Env, config.Assignment(entry))
	}
	_, err = toml.Decode(custom.Settings, &agent.Settings)
	return append(agents, agent), err
}

// addSettings adds a file to job, or merges it into the one that job has by that name.
func (g Guest) addSettings(job *sandbox.Job, name string, needed table) (err error) {
	inHome := exact.String(strings.TrimPrefix(name, "~/"))
	file := sandbox.File{Path: inHome}
	for _, other := range job.Files {
		if other.Path == inHome {
			file = other
		}
	}
	settings, err := agentfile.Decode(name, file.Content)
	if err != nil {
		return failure.Hint(fmt.Errorf("copy: %s cannot be merged with the agent's settings: %w", name, err),
			"only JSON and TOML can be merged; correct the file, or take it out of copy")
	}
	if replaced := merge(settings, needed, nil); len(replaced) > 0 {
		g.Say(fmt.Sprintf("the agent needs another value in %s for %s", name, strings.Join(replaced, ", ")))
	}
	file.Content, err = agentfile.Encode(name, settings)
	job.Files = append(slices.DeleteFunc(job.Files, func(f sandbox.File) bool { return f.Path == inHome }), file)
	return err
}
