package presets

import (
	"strings"
	"testing"
)

func TestResumeCommandKeepsTheModelAndDropsThePrompt(t *testing.T) {
	for typed, want := range map[string]string{
		"/opt/claude -p task --model opus": "/opt/claude --continue --model opus",
		"gemini --yolo --model=pro -p x":   "gemini --resume latest --yolo --model=pro",
		"opencode run -- -m text":          "opencode --continue",
		"claude --model":                   "claude --continue",
		"make test":                        "",
	} {
		if got := strings.Join(ResumeCommand(strings.Fields(typed)), " "); got != want {
			t.Errorf("%s: got %q, want %q", typed, got, want)
		}
	}
}
