package config

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"sync"

	"github.com/BurntSushi/toml"

	"qubicle/internal/configfile"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
)

// Agent is one [agent.NAME] table. docs/configuration.md describes each key.
type Agent struct {
	Name string `toml:"-"`
	// Custom is set if the user's file has a table for this agent.
	Custom bool `toml:"-"`

	Command        []string         `toml:"command"`
	Packages       []string         `toml:"packages"`
	APIs           []string         `toml:"api"`
	Env            List[Assignment] `toml:"env"`
	Keep           List[HomePath]   `toml:"keep"`
	Resume         []string         `toml:"resume"`
	Headless       []string         `toml:"headless"`
	ResumeHeadless []string         `toml:"resume_headless"`
	ResumeFlags    []string         `toml:"resume_flags"`
	ResumeOptions  []string         `toml:"resume_options"`
	// NeedlessHosts are those that the agent calls whenever it starts for a person, and does not need.
	NeedlessHosts []string `toml:"needless_hosts"`
	// WithoutKey says what a user can do who has no key for the agent.
	WithoutKey string `toml:"without_key"`

	// Personal has the user's own files for the agent. PersonalKeys has the only keys that come along of some of them.
	Personal     List[PersonalPath]  `toml:"personal"`
	PersonalKeys map[string][]string `toml:"personal_keys"`
	PersonalEnv  List[Variable]      `toml:"personal_env"`
	// MovedBy has, for a folder in the home, the variable that names another in its place.
	MovedBy map[string]Variable `toml:"moved_by"`
	Memory  List[HomePath]      `toml:"memory"`
	// Each of MCPTables is a file, and the keys that lead to a table of servers in it.
	MCPTables  [][]string `toml:"mcp_tables"`
	MCPServers []string   `toml:"mcp_servers"`

	// Settings has the content of each settings file, by its path from ~/.
	Settings map[string]map[string]any `toml:"settings"`
}

//go:embed agents.toml
var builtinText string

// BuiltinAgents returns the agents that need no configuration, by name. The caller must not change them.
var BuiltinAgents = sync.OnceValue(func() map[string]Agent {
	var c Config
	if _, err := toml.Decode(builtinText, &c); err != nil {
		panic(err) // a mistake in agents.toml
	}
	return c.Agents
})

// AgentNames lists the user's agents, and then the other built-in ones.
func (c *Config) AgentNames() []string {
	names := slices.Sorted(maps.Keys(c.Agents))
	for _, name := range slices.Sorted(maps.Keys(BuiltinAgents())) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// Agent returns the named agent. The user's table extends a built-in one of the same name.
func (c *Config) Agent(name string) (Agent, error) {
	agent, builtin := BuiltinAgents()[name]
	own, custom := c.Agents[name]
	switch {
	case custom:
		agent = c.merge(reflect.ValueOf(agent), reflect.ValueOf(own), "agent", name).Interface().(Agent)
	case !builtin:
		return Agent{}, failure.Hint(fmt.Errorf("there is no agent %q: it is not built in, and %s has no [%s]", name, c.Path, toml.Key{"agent", name}),
			"add that table, or name another agent; %s", configfile.Suggest(name, c.AgentNames()))
	}
	agent.Name, agent.Custom = name, custom
	return agent, nil
}

// File returns the configuration that the profile is part of.
func (p Profile) File() *Config { return cmp.Or(p.file, &Config{}) }

func (c *Config) checkAgents() error {
	for _, name := range slices.Sorted(maps.Keys(c.Agents)) {
		agent, _ := c.Agent(name) // it exists
		if key, err := agent.check(); err != nil {
			key = append(toml.Key{"agent", name}, key...)
			return c.source.ErrorAt(key, 1, fmt.Errorf("%s: %w", key, err))
		}
	}
	return nil
}

// check returns the first mistake, and the key that has it.
func (a Agent) check() (toml.Key, error) {
	switch {
	case !syntax.IsProfile(a.Name):
		return nil, failure.Hint(errors.New("this cannot name an agent"), "use up to 32 letters, digits, _ and -")
	case len(a.Command) == 0 || a.Command[0] == "":
		return nil, failure.Hint(errors.New("this is an unknown agent, and has no command"),
			"add command = [%q], or name a built-in agent; %s", a.Name, configfile.Suggest(a.Name, slices.Sorted(maps.Keys(BuiltinAgents()))))
	}
	for _, table := range a.MCPTables {
		if len(table) < 2 || new(HomePath).UnmarshalText([]byte(table[0])) != nil {
			return toml.Key{"mcp_tables"}, errors.New(`write each as a file and its keys, like ["~/.mine.json", "mcpServers"]`)
		}
	}
	if len(a.MCPServers) > 0 && len(a.MCPTables) == 0 {
		return toml.Key{"mcp_servers"}, failure.Hint(errors.New("it is not known where this agent keeps its servers"), "add mcp_tables")
	}
	for _, file := range slices.Sorted(maps.Keys(a.Settings)) {
		err := new(HomePath).UnmarshalText([]byte(file))
		if err == nil && !slices.Contains([]string{".json", ".jsonc", ".toml", ".yaml", ".yml"}, path.Ext(file)) {
			err = failure.Hint(errors.New("settings can be written only as JSON, TOML or YAML"), "end the name in .json, .toml or .yaml, or put the file in copy")
		}
		if err != nil {
			return toml.Key{"settings", file}, err
		}
	}
	return nil, nil
}
