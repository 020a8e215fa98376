// Package presets recognises the agent that a command line starts.
package presets

import (
	"path"
	"slices"
	"strings"

	"qubicle/internal/config"
)

// Match is an agent in a command line. The zero Match stands for a command that is no agent.
type Match struct {
	config.Agent
	// launch is the part of the line that starts the agent's program, if that was recognised.
	// The agent's own arguments are in args.
	launch, args []string
}

// wrapper is a program that starts the command which follows its own arguments.
type wrapper struct {
	words []string
	// options take the next argument as their value. operands counts the other arguments before the command.
	options  []string
	operands int
}

var (
	npmOptions = []string{"-p", "--package", "--registry", "--cache", "--prefix", "-w", "--workspace"}
	uvOptions  = []string{"--from", "--with", "-p", "--python"}
	wrappers   = []wrapper{
		{words: []string{"env"}, options: []string{"-u", "--unset", "-C", "--chdir"}},
		{words: []string{"nice"}, options: []string{"-n", "--adjustment"}},
		{words: []string{"nohup"}},
		{words: []string{"timeout"}, options: []string{"-s", "--signal", "-k", "--kill-after"}, operands: 1},
		{words: []string{"npx"}, options: npmOptions},
		{words: []string{"bunx"}, options: npmOptions},
		{words: []string{"npm", "exec"}, options: npmOptions},
		{words: []string{"pnpm", "dlx"}, options: npmOptions},
		{words: []string{"pnpm", "exec"}},
		{words: []string{"yarn", "dlx"}, options: npmOptions},
		{words: []string{"uvx"}, options: uvOptions},
		{words: []string{"pipx", "run"}, options: []string{"--spec", "--python"}},
	}
)

// Find returns the named agent or, if name is empty, the one that argv starts.
func Find(c *config.Config, name string, argv []string) (Match, error) {
	names := []string{name}
	if name == "" {
		names = c.AgentNames()
	}
	for _, candidate := range names {
		agent, err := c.Agent(candidate)
		if err != nil {
			return Match{}, err
		}
		for rest := argv; len(rest) > 0; rest = unwrap(rest) {
			if length := startsAgent(rest, agent); length > 0 {
				end := len(argv) - len(rest) + length
				return Match{agent, argv[:end], argv[end:]}, nil
			}
		}
		if name != "" {
			return Match{Agent: agent}, nil
		}
	}
	return Match{}, nil
}

// startsAgent returns how many of the first arguments name the agent, or 0.
func startsAgent(argv []string, agent config.Agent) int {
	if startsWith(argv, agent.Command) {
		return len(agent.Command)
	}
	for _, name := range agent.Packages {
		if argv[0] == name || strings.HasPrefix(argv[0], name+"@") {
			return 1
		}
	}
	return 0
}

func startsWith(argv, words []string) bool {
	return len(argv) >= len(words) && path.Base(argv[0]) == path.Base(words[0]) && slices.Equal(argv[1:len(words)], words[1:])
}

// unwrap returns the command that argv starts through a wrapper, or nil.
func unwrap(argv []string) []string {
	i := slices.IndexFunc(wrappers, func(w wrapper) bool { return startsWith(argv, w.words) })
	if i < 0 {
		return nil
	}
	w := wrappers[i]
	for rest := argv[len(w.words):]; len(rest) > 0; rest = rest[1:] {
		switch {
		case slices.Contains(w.options, rest[0]) && len(rest) > 1:
			rest = rest[1:]
		case strings.HasPrefix(rest[0], "-") || w.words[0] == "env" && strings.Contains(rest[0], "="):
		case w.operands > 0:
			w.operands--
		default:
			return rest
		}
	}
	return nil
}

// Program returns the agent's program as the command line names it, or else as its table does.
func (m Match) Program() string {
	if i := len(m.launch) - len(m.Command); m.launch != nil && i >= 0 && startsWith(m.launch[i:], m.Command) {
		return m.launch[i]
	} else if m.Command != nil {
		return m.Command[0]
	}
	return ""
}

// ResumeCommand returns the command that continues the conversation, through the same
// wrappers and with the same model. It returns nil if the agent has none.
func (m Match) ResumeCommand() []string { return m.continuing(m.Resume) }

// HeadlessCommand is ResumeCommand for an agent that reads a message on stdin, answers it and exits.
func (m Match) HeadlessCommand() []string { return m.continuing(m.ResumeHeadless) }

// IsRecognised reports whether the command line itself starts the agent, so that its arguments are known.
func (m Match) IsRecognised() bool { return m.launch != nil }

// IsHeadless reports whether the agent's arguments tell it to work without a person.
func (m Match) IsHeadless() bool {
	return slices.ContainsFunc(m.args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.Contains(m.Headless, arg) || strings.HasPrefix(name, "--") && slices.Contains(m.Headless, name)
	})
}

func (m Match) continuing(words []string) []string {
	if len(words) == 0 {
		return nil
	}
	command := slices.Clone(words)
	if m.launch != nil && startsWith(words, m.Command) {
		command = slices.Concat(m.launch, words[len(m.Command):])
	}
	for i := 0; i < len(m.args) && m.args[i] != "--"; i++ {
		switch name, _, hasValue := strings.Cut(m.args[i], "="); {
		case slices.Contains(m.ResumeFlags, m.args[i]) || hasValue && slices.Contains(m.ResumeOptions, name):
			command = append(command, m.args[i])
		case slices.Contains(m.ResumeOptions, m.args[i]) && i+1 < len(m.args):
			command = append(command, m.args[i], m.args[i+1])
		}
	}
	return command
}
