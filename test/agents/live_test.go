//go:build agents

package agents

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"qubicle/test/harness"
)

// ask types a prompt, and waits for a request that has it and all of earlier.
func ask(t *testing.T, m *harness.Tmux, seen *requests, prompt string, earlier ...string) {
	t.Helper()
	// An agent drops what is typed while it starts, even if the terminal has shown it, and takes a quick Enter for part of a paste.
	harness.Eventually(t, func() bool {
		if strings.Contains(m.String(), prompt) {
			m.Do("send-keys", "Enter")
		} else {
			m.Do("send-keys", "-l", prompt)
		}
		time.Sleep(time.Second)
		return seen.hasRequest(append(earlier, prompt)...)
	}, "a request with %q and %q:\n%s", prompt, earlier, m)
}

func TestAgentsAllDay(t *testing.T) {
	for name, line := range map[string]string{
		"claude":       `-- claude "first prompt"`,
		"codex":        `-- codex --no-daemon "first prompt"`,
		"gemini":       `-- gemini --yolo -m gemini-2.5-pro -i "first prompt"`,
		"opencode":     `-- opencode -m anthropic/claude-sonnet-4-5 --prompt "first prompt"`,
		"pi":           `-- pi --model anthropic/claude-sonnet-4-5 "first prompt"`,
		"claude-qubes": `--layer qubes -- claude "first prompt"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			w.Sh(`sed -i '1i [profile.default]\ncheckpoint = "1s"' $CONFIG`)
			first := w.NewTmux(120, 40)
			first.Enter("qubicle run --name day " + line)
			first.Shows("All finished")
			first.Do("send-keys", "C-]", "d")
			first.Shows("detached from run day")
			first.Close()

			m := w.NewTmux(90, 50)
			m.Enter("qubicle attach day")
			m.Shows("All finished")
			m.Do("send-keys", "C-z") // the agent must go on
			ask(t, m, seen, "second prompt", "first prompt")
			harness.Contains(t, w.Sh("qubicle diff day"), "+edited")
			w.Sh("sleep 2; qubicle stop day")
			m.Shows("2 files changed")
			m.ShowsPrompt()

			m.Enter("clear; qubicle resume day")
			m.Shows("second prompt")
			ask(t, m, seen, "third prompt", "first prompt", "All finished", "second prompt")

			// The conversation is also in a checkpoint, and outlives the guest.
			w.Until("zcat $RUNS/*/result*/kept | grep -qa 'third prompt'")
			harness.Must(t, syscall.Kill(harness.OldestBelow(t, w.Holder(), "serve qubicle.Run"), syscall.SIGKILL))
			m.Shows("the guest died")
			m.ShowsPrompt()
			m.Enter("clear; qubicle resume day")
			m.Shows("second prompt")
			ask(t, m, seen, "fourth prompt", "first prompt", "second prompt", "third prompt")
			w.Sh("qubicle stop day")
			checkAgentWork(w, seen)
		})
	}
}
