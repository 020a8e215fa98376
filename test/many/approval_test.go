package many

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"qubicle/dom0/prompt"
	"qubicle/test/harness"
)

const fetch = "curl -sk https://docs.example.com"

// withHost serves docs.example.com, which no rule allows.
func withHost(w *harness.World, profile string) *harness.World {
	internet := w.WithInternet()
	internet.ServeTLS("docs.example.com", http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "the manual") }))
	internet.Configure("")
	w.Sh(`sed -i '/^unlisted/d' $CONFIG; printf %s "$1" >>$CONFIG`, profile) // whose last table is the profile
	return prepare(w)
}

// choose presses a key in a question, once a person could have read it.
func choose(m *harness.Tmux, key string) {
	m.Shows("docs.example.com:443")
	time.Sleep(prompt.MinAnswerTime)
	m.Do("send-keys", key)
}

func TestADetachedQuestionWaitsAndAllowAnswersIt(t *testing.T) {
	w := withHost(newWorld(t), "")
	w.Sh(`qubicle run -d --name a -- sh -c "$1 >got; $1 >>got" </dev/null`, fetch)
	awaitActivity(w, "a", "approval")
	w.Start("qubicle allow a 'two words'").Exits(1, "two words")
	w.Start("qubicle allow a 127.0.0.1:22").Exits(1, "only when a run starts")
	w.Start("qubicle allow a api.anthropic.com").Exits(1, "anthropic")
	w.Sh("qubicle allow a other.example.com")
	harness.Equal(t, list(w, "a")[0].Activity, "approval")
	harness.Equal(t, w.Sh("qubicle allow a '*.example.com'; qubicle wait a; qubicle apply; cat got"), "the manual\nthe manual\n")
	harness.Contains(t, w.Sh("qubicle log a"), "allow", "*.example.com")
	w.Start("qubicle allow a example.com").Exits(1, "not running")
}

func TestAllowIsNotForQubes(t *testing.T) {
	w := prepare(newWorld(t))
	w.Start("qubicle run --layer qubes -d --name a -- sleep 600 </dev/null; qubicle allow a example.com").Exits(1, "only the gateway qube and dom0 decide")
	w.Sh("qubicle stop a")
}

func TestAQuestionBehindThePrefix(t *testing.T) {
	w := withHost(newWorld(t), "")
	m := w.NewTmux(80, 24)
	// The agent has the whole screen, and notes the keys that reach it.
	w.Write("project/agent", `stty raw -echo; printf '\033[?1049h\033[Hthe agent draws'; exec 3<&0; cat <&3 >keys & `+fetch+` >got; printf ' again'; sleep 600`)
	m.Enter("qubicle run --name a -- sh agent")
	m.Shows("the agent draws")
	awaitActivity(w, "a", "approval")
	harness.Eventually(t, func() bool { return strings.HasPrefix(m.Do("display", "-p", "#{pane_title}"), "approval") }, "the title")
	harness.Equal(t, strings.TrimSpace(m.String()), "the agent draws")
	m.Do("send-keys", "x", "C-]", "a")
	m.Shows("Run a in ")
	harness.Equal(t, strings.Contains(m.String(), "the agent draws"), false)
	choose(m, "o")
	m.Shows("the agent draws again")
	harness.Equal(t, w.Sh("qubicle shell a -- cat got keys; qubicle stop a"), "the manual\nx")
}
