// Package presets lists the coding agents that the host knows by name.
package presets

import (
	"path"
	"slices"
	"strings"
)

// Agent is what the host needs to know about one agent.
type Agent struct {
	// APIs are the gateway's names for the model APIs that the agent can use.
	APIs []string
	// Keep has the paths, below the home folder, that hold its conversations.
	Keep []string
	// resume follows the program's name in a command that continues the last conversation.
	resume []string
	// switches and options are given again to that command. An option has a value.
	switches, options []string
}

var agents = map[string]Agent{
	"claude": {
		APIs: []string{"anthropic"}, Keep: []string{".claude/projects", ".claude/todos", ".claude/history.jsonl"},
		resume: []string{"--continue"}, options: []string{"--model"},
	},
	"codex": {
		APIs: []string{"openai"}, Keep: []string{".codex/sessions", ".codex/history.jsonl"},
		resume: []string{"resume", "--last", "--include-non-interactive", "--no-daemon"}, options: []string{"-m", "--model"},
	},
	"gemini": {
		APIs: []string{"gemini"}, Keep: []string{".gemini/tmp", ".gemini/projects.json"},
		resume: []string{"--resume", "latest"}, switches: []string{"-y", "--yolo"}, options: []string{"-m", "--model"},
	},
	"opencode": {
		APIs: []string{"anthropic", "openai", "gemini"},
		Keep: []string{
			".local/share/opencode/opencode.db", ".local/share/opencode/opencode.db-wal", ".local/share/opencode/storage",
		},
		resume: []string{"--continue"}, options: []string{"-m", "--model"},
	},
}

// ResumeCommand returns the command that continues the conversation which argv began,
// with the same model. It returns nil if argv starts no known agent.
func ResumeCommand(argv []string) []string {
	agent := For(argv[0])
	if agent.resume == nil {
		return nil
	}
	command := append([]string{argv[0]}, agent.resume...)
	for i := 1; i < len(argv) && argv[i] != "--"; i++ {
		switch name, _, hasValue := strings.Cut(argv[i], "="); {
		case slices.Contains(agent.switches, argv[i]) || hasValue && slices.Contains(agent.options, name):
			command = append(command, argv[i])
		case slices.Contains(agent.options, argv[i]) && i+1 < len(argv):
			command = append(command, argv[i], argv[i+1])
		}
	}
	return command
}

// For returns the agent that a program starts, or the zero Agent if it is no known one.
func For(program string) Agent { return agents[path.Base(program)] }
