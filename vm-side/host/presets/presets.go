// Package presets lists the coding agents that the host knows by name.
package presets

import "path"

// Agent is what the host needs to know about one agent.
type Agent struct {
	// APIs are the gateway's names for the model APIs that the agent can use.
	APIs []string
}

var agents = map[string]Agent{
	"claude":   {APIs: []string{"anthropic"}},
	"codex":    {APIs: []string{"openai"}},
	"gemini":   {APIs: []string{"gemini"}},
	"opencode": {APIs: []string{"anthropic", "openai", "gemini"}},
}

// For returns the agent that a program starts, or the zero Agent if it is no known one.
func For(program string) Agent { return agents[path.Base(program)] }
