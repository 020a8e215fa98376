package presets

import (
	"strings"
	"testing"

	"qubicle/internal/config"
)

func TestAgentsAreRecognisedAndResumed(t *testing.T) {
	c, err := config.Parse("c.toml", []byte(`[agent.helper]
command = ["gh", "helper"]
resume = ["gh", "helper", "--again"]
[agent.codex]
resume_flags = ["--search"]`))
	if err != nil {
		t.Fatal(err)
	}
	// Each line has the name that --agent gives, and the command. Each answer has the agent, its program and the resume command.
	for typed, want := range map[string]string{
		":/opt/claude -p task --model opus":            "claude /opt/claude: /opt/claude --continue --model opus",
		":gemini --yolo --model=pro -p x":              "gemini gemini: gemini --resume latest --yolo --model=pro",
		":opencode run -- -m text":                     "opencode opencode: opencode --continue",
		":claude --model":                              "claude claude: claude --continue",
		":/usr/bin/env -u codex A=b ./bin/claude task": "claude ./bin/claude: /usr/bin/env -u codex A=b ./bin/claude --continue",
		":npx -y @anthropic-ai/claude-code@2 -p x":     "claude claude: npx -y @anthropic-ai/claude-code@2 --continue",
		":timeout -k 5 1h npm exec -- opencode-ai":     "opencode opencode: timeout -k 5 1h npm exec -- opencode-ai --continue",
		":npx -p @openai/codex codex --search":         "codex codex: npx -p @openai/codex codex resume --last --include-non-interactive --no-daemon --search",
		":gh helper task":                              "helper gh: gh helper --again",
		"claude:./start.sh --model x":                  "claude claude: claude --continue",
		":gh pr list":                                  " : ",
		":make claude":                                 " : ",
		":env A=b grep claude":                         " : ",
		":env -u":                                      " : ",
	} {
		name, line, _ := strings.Cut(typed, ":")
		m, err := Find(c, name, strings.Fields(line))
		if got := m.Name + " " + m.Program() + ": " + strings.Join(m.ResumeCommand(), " "); got != want || err != nil {
			t.Errorf("%s: got %q and %v, want %q", typed, got, err, want)
		}
	}
	if _, err := Find(c, "cladue", nil); err == nil || !strings.Contains(err.Error(), "c.toml has no [agent.cladue]") || !strings.Contains(err.Error(), `did you mean "claude"`) {
		t.Errorf("an unknown agent: %v", err)
	}
}
