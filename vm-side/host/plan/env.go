package plan

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/BurntSushi/toml"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/runproto"
)

// CheckEnv refuses entries of env that would pass an API key into the guest.
func CheckEnv(entries []config.Assignment) error {
	for _, entry := range entries {
		if gateway.IsKeyVariable(entry.Name()) {
			return failure.Hint(fmt.Errorf("env would give %s to the agent", entry.Name()),
				"take it out: the gateway adds the key, and the agent gets a placeholder")
		}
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
func customAgent(agent config.Agent) (*runproto.Agent, error) {
	if !agent.Custom {
		return nil, nil
	}
	// An agent may want the placeholder under a key's name.
	keys := slices.DeleteFunc(slices.Clone(agent.Env), func(entry config.Assignment) bool { return strings.HasSuffix(string(entry), "=${key}") })
	if err := CheckEnv(keys); err != nil {
		return nil, fmt.Errorf("agent.%s: %w", agent.Name, err)
	}
	settings, err := toml.Marshal(agent.Settings)
	return &runproto.Agent{Name: agent.Name, APIs: agent.APIs, Env: resolveEnv(agent.Env), Settings: string(settings)}, err
}
