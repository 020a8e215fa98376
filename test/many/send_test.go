package many

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestSendToAnInteractiveAgent(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		startAtTerminal(prepare(w), "a", "./helper")
		// A message is text, so it cannot press Ctrl-C or Ctrl-D.
		w.Start(`printf 'echo "\3\4é" >first\r\n' | qubicle send a`).Exits(0, "sent the message")
		w.Until("qubicle shell a -- test -s first")
		w.Start("qubicle send --sync a again").Exits(1, "run a is live, so no flag can change it")
		w.Start("qubicle send a ' '").Exits(1, "the message is empty")
		w.Start("head -c 300000 /dev/zero | qubicle send a").Exits(1, "longer than 256 KiB")
		w.Sh("qubicle stop a; qubicle send a 'wc -l <~/told >second' </dev/null")
		w.Until("qubicle shell a -- test -s second")
		harness.Equal(t, w.Sh("qubicle stop a; qubicle apply a; cat first second"), "\\x03\\x04é\n2\n")
	})
}

func TestSendToAHeadlessAgent(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		prepare(w).Sh("qubicle run $L -d --name a -- ./helper -p 'until test -e /tmp/go; do sleep 0.1; done; echo one >log' </dev/null")
		w.Start("qubicle send a 'echo two >>log'").Exits(0, "when it is done with its present work")
		w.Sh("qubicle shell a -- touch /tmp/go; qubicle wait a")
		w.Start("qubicle resume a </dev/null").Exits(125, "was headless", "qubicle send a TEXT")
		w.Start("touch ../empty; qubicle resume a <../empty").Exits(125, "was headless")
		id := strings.TrimSpace(w.Sh("qubicle send a 'wc -l <~/told >>log'"))
		w.Sh(`qubicle wait $1; echo 'echo four >>log' | qubicle resume a; qubicle apply a`, id)
		harness.Equal(t, w.Sh("cat log"), "one\ntwo\n3\nfour\n")
	})
}

func TestAMessageThatCannotArriveIsNotLost(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh("qubicle run -d --name plain -- sleep 600 </dev/null; qubicle run -d --name a -- ./helper -p 'touch x; sleep 600' </dev/null")
	w.Start("qubicle send plain hello").Exits(1, "has no terminal, and is no agent with resume_headless")
	w.Start("qubicle send a 'my long thoughts'; qubicle stop plain; qubicle stop a").Exits(0, `the agent has not answered "my long thoughts"`)
	m := openUI(w, "")
	press(m, "s", "my long thoughts▏")
}

// opencode does this on a busy machine.
func TestAMessageWaitsForAnAgentThatHasDrawnNothing(t *testing.T) {
	w := prepare(newWorld(t))
	w.Sh(`sed -i '1a printf "\\e[?1049h\\e[2J   "; timeout --foreground 6 cat >/dev/null' helper`)
	startAtTerminal(w, "a", "./helper")
	w.Sh("qubicle send a 'echo the-$((6*7))th'")
	w.Until("qubicle output a | grep -q the-42th")
	w.Sh("qubicle stop a")
}
