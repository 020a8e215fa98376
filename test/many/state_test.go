package many

import (
	"encoding/json"
	"strings"
	"testing"

	"qubicle/test/harness"
	"qubicle/vm-side/host/report"
)

func TestAnAgentThatWaitsTellsTheUser(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		desktop := w.WithNotifier()
		w.ConfigureGateway("unlisted = \"deny\"\n[profile.default]\nnotify = [\"~/notifier\"]\n")
		w.Write("home/notifier", "#!/bin/sh\n{ pwd; cat; } >>~/notified\n")
		w.Sh("chmod +x ~/notifier")
		startAtTerminal(prepare(w), "a", "./helper")
		harness.Contains(t, desktop.Next().Summary, "run a is waiting for you")
		w.Until(`grep -q '"event":"waiting".*"name":"a"' ~/notified && test "$(head -1 ~/notified)" = /`)
		harness.Contains(t, w.Sh("qubicle list; qubicle show"), "ACTIVITY", "waiting for you")

		events := w.Start("qubicle events --json a")
		events.Prints(`"waiting"`)
		w.Sh("qubicle send a 'curl -s https://no.example.com; echo 2 >n; until test -e go; do sleep 0.1; done'")
		events.Prints(`"working"`)
		events.Prints(`"host":"no.example.com:443"`)
		harness.Contains(t, w.Sh("qubicle list; qubicle show"), "REFUSED", "denied  no.example.com:443")
		w.Sh("qubicle shell a -- touch go")
		events.Prints(`"checkpoint"`) // which comes at once when the agent waits
		w.Sh("qubicle stop a")
		events.Exits(0)
		var last report.Event
		for line := range strings.Lines(events.Stdout.String()) {
			harness.Must(t, json.Unmarshal([]byte(line), &last))
		}
		harness.Equal(t, last.Kind, "ended")
	})
}

func TestOnlyAQuietScreenWithAKeyboardIsWaiting(t *testing.T) {
	w := prepare(newWorld(t))
	startAtTerminal(w, "busy", "sh", "-c", "while date; do sleep 0.3; done")
	startAtTerminal(w, "headless", "./helper", "-p", "sleep 600")
	w.Sh("qubicle run -d --name piped -- sleep 600 </dev/null")
	startAtTerminal(w, "still", "cat")
	awaitActivity(w, "still", "waiting")
	for _, name := range []string{"busy", "headless", "piped"} {
		harness.Equal(t, list(w, name)[0].Activity, "working")
	}
	w.Sh("qubicle stop busy headless piped still")
	harness.Equal(t, list(w, "still")[0].Activity, "")
}

func TestNotifyTakesNoProgramFromTheProject(t *testing.T) {
	w := newWorld(t)
	w.Configure("[profile.default]\nnotify = [\"planted\"]\n")
	prepare(w).Write("project/bin/planted", "#!/bin/sh\ntouch ~/ran\n")
	w.Sh("chmod +x bin/planted; PATH=$PWD/bin:bin:$PATH qubicle run -d --name a -- sh -c 'sleep 1; touch x' </dev/null")
	w.Until("qubicle output a 2>&1 | grep -q 'notify: planted: command not found'")
	w.Sh("test ! -e ~/ran")
}

func TestAnAttachedTerminalGetsOurTitle(t *testing.T) {
	w := prepare(newWorld(t))
	m := w.NewTmux(80, 24)
	hasTitle := func(want string) {
		t.Helper()
		harness.Eventually(t, func() bool { return m.Do("display", "-p", "#{pane_title}") == want+"\n" }, "the title %q", want)
	}
	m.Enter("qubicle run --name a -- ./helper")
	hasTitle("waiting: a in project")
	m.Enter(`printf '\033]2;forged\007'; echo "se"t; sleep 600`)
	m.Shows("set")
	hasTitle("working: a in project")
	w.Sh("qubicle stop a")
	m.ShowsPrompt()
	harness.Equal(t, strings.Contains(m.Do("display", "-p", "#{pane_title}"), "in project"), false)
}
