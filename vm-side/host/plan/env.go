package plan

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/private"
)

// CheckEnv refuses entries of env that would pass a key into the guest. It knows a key by its
// variable's name, and by its value under any other name.
func CheckEnv(profile config.Profile, entries []config.Assignment) error {
	if len(entries) == 0 {
		return nil
	}
	keys := findKeys(secretFiles(profile))
	for _, entry := range entries {
		what := entry.Name()
		if !private.IsKeyVariable(what) {
			if !slices.ContainsFunc(resolveEnv([]config.Assignment{entry}), keys.areIn) {
				continue
			}
			what = "the key in " + what
		}
		return failure.Hint(fmt.Errorf("env would give %s to the agent", what),
			"take it out: the gateway adds the key, and the agent gets a placeholder; another provider needs a table under gateway.api")
	}
	return nil
}

// resolveEnv returns the entries as NAME=value, without the bare names that are not set here.
func resolveEnv(entries []config.Assignment) (env []string) {
	for _, entry := range entries {
		if entry.Name() != string(entry) {
			env = append(env, string(entry))
		} else if value, isSet := os.LookupEnv(entry.Name()); isSet {
			env = append(env, entry.Name()+"="+value)
		}
	}
	return env
}

// customAgent returns an agent that the user has defined, in the form that a guest takes.
func customAgent(profile config.Profile, agent config.Agent) (*runproto.Agent, error) {
	if !agent.Custom {
		return nil, nil
	}
	// An agent may want the placeholder under a key's name.
	keys := slices.DeleteFunc(slices.Clone(agent.Env), func(entry config.Assignment) bool { return strings.HasSuffix(string(entry), "=${key}") })
	if err := CheckEnv(profile, keys); err != nil {
		return nil, fmt.Errorf("agent.%s: %w", agent.Name, err)
	}
	settings, err := toml.Marshal(agent.Settings)
	return &runproto.Agent{Name: agent.Name, APIs: agent.APIs, Env: resolveEnv(agent.Env), Settings: string(settings)}, err
}
