//go:build agents

package agents

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"qubicle/dom0/prompt"
	"qubicle/test/harness"
)

// hasRequest reports whether one request has had all of parts.
func (r *requests) hasRequest(parts ...string) bool {
	return slices.ContainsFunc(strings.Split(r.bodies.String(), "\n"), func(body string) bool {
		return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(body, part) })
	})
}

func TestAgentsSayWhenTheyWaitAndTakeAMessage(t *testing.T) {
	for name, line := range interactive {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			release := make(chan struct{})
			seen.before = func(body string) {
				if strings.Contains(body, "second prompt") {
					select {
					case <-release:
					case <-t.Context().Done():
					}
				}
			}
			is := func(activity string) {
				w.Until(`qubicle list --json | grep -q "\"activity\": \"$1\""`, activity)
			}
			w.NewTmux(100, 30).Enter("qubicle run -d --name a -- " + line)
			w.Until("qubicle output a | grep -aq finished")
			is("waiting")
			w.Sh(`printf 'second prompt\nand its next line, about @f' | qubicle send a`)
			harness.Eventually(t, func() bool { return seen.hasRequest("first prompt", "second prompt", "its next line") }, "the message")
			time.Sleep(5 * time.Second) // in which a still screen alone would count as waiting
			harness.Contains(t, w.Sh("qubicle list"), "working")
			close(release)
			is("waiting")
			harness.Equal(t, w.Sh("qubicle show a | grep ^denied || true"), "") // each would be a question

			w.Sh("qubicle stop a; qubicle send a 'third prompt' </dev/null")
			harness.Eventually(t, func() bool { return seen.hasRequest("first prompt", "second prompt", "third prompt") }, "the message after the end")
			w.Sh("qubicle stop a")
		})
	}
}

func TestAgentsHeadlessTakeRoundsAndMessages(t *testing.T) {
	for name, line := range headless {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			seen := withAgents(w)
			w.Start("qubicle run --name a --check 'echo the-$((6*7))th test fails; false' --rounds 2 "+line+" </dev/null", "first prompt").Exits(1, "round 2 of 2")
			harness.Equal(t, seen.hasRequest("first prompt", "the-42th test fails"), true)
			w.Start("qubicle resume a </dev/null").Exits(125, "qubicle send a TEXT")
			w.Sh("qubicle send --check true a -- '--third prompt'; qubicle wait a")
			harness.Equal(t, seen.hasRequest("first prompt", "the-42th test fails", "--third prompt"), true)
		})
	}
}

// The task is to write 3 into n. One agent gets it wrong until it is told, one first wants a manual, and one breaks the file.
func TestAgentsFromTheUIAlone(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	seen := withAgents(w)
	seen.scripts = func(body string) []string {
		switch {
		case strings.Contains(body, "It must be three"):
			return []string{"echo 2 >n", "echo 3 >n"}
		case strings.Contains(body, "task of claude"):
			return []string{"echo 2 >n"}
		case strings.Contains(body, "task of codex"):
			return []string{"curl -sk https://docs.example.com >n"}
		}
		return []string{"echo broken >n"}
	}
	internet := w.WithInternet()
	internet.ServeTLS("docs.example.com", http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(out, "4\n5\n") }))
	apis := w.Sh("sed -n '/gateway.api/,$p' $CONFIG")
	internet.Configure(apis)
	w.Sh(`sed -i /^unlisted/d $CONFIG; echo 'check = ["sh", "verify"]' >>$CONFIG; echo 1 >n; echo 'grep -qx 3 n' >verify; git add .; git commit -qm n`)
	m := w.NewTmux(80, 24)
	m.Enter(`qubicle run -d --name pi -- pi --model anthropic/claude-sonnet-4-5 -p "task of pi"; ` +
		`qubicle run -d --name codex -- codex --no-daemon "task of codex"; qubicle run -d --name claude -- claude "task of claude"; qubicle ui`)
	press := func(key, text string) {
		t.Helper()
		m.Do("send-keys", key)
		m.Shows(text)
	}
	choose := func(name string) {
		t.Helper()
		m.Do("send-keys", "g")
		harness.Eventually(t, func() bool {
			time.Sleep(300 * time.Millisecond)
			isChosen := strings.Contains(m.String(), "> "+name)
			if !isChosen {
				m.Do("send-keys", "j")
			}
			return isChosen
		}, "%s to be selected:\n%s", name, m)
	}
	m.Shows("codex   APPROVAL")
	m.Shows("claude  waiting")
	m.Shows("failed")
	choose("claude")
	m.Shows("All finished")
	press("a", "Run codex in")
	time.Sleep(prompt.MinAnswerTime)
	press("o", "1 file +2 -1")

	press("d", "@@ -1 +1 @@")
	press("G", "c comment")
	press("c", "Comment on n:1")
	m.Enter("It must be three")
	press("s", "Send 1 comment to claude")
	press("Enter", "sent the message")
	harness.Eventually(t, func() bool { return seen.hasRequest("task of claude", "n:1", "It must be three") }, "the comment")
	w.Until("qubicle shell claude -- grep -qx 3 n")
	press("d", "since you last read")
	m.Shows("1 +3")
	press("Escape", "CHECK")
	press("c", "has passed")
	press("A", "Its check has passed")
	press("y", "takes it back")
	harness.Equal(t, w.Sh("cat n; qubicle stop claude codex"), "3\n")
}
