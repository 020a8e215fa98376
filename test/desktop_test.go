package test

import (
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"qubicle/dom0/prompt"
)

// daemon runs a script until the test ends.
func (w *world) daemon(script string, args ...string) *process {
	p := w.start(script, args...)
	w.t.Cleanup(func() {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		select {
		case <-p.done:
		case <-time.After(5 * time.Second):
		}
	})
	return p
}

// setenv sets a variable for the user, and for dom0.
func (w *world) setenv(entry string) {
	w.env = append(w.env, entry)
	w.sh(`mkdir -p $QREXEC_BED/dom0; echo "$1" >>$QREXEC_BED/dom0/env`, entry)
}

// withBus starts a session bus where only XDG_RUNTIME_DIR tells of it.
func (w *world) withBus() {
	w.write("run/bus.conf", `<busconfig><listen>unix:path=`+w.path("run/bus")+`</listen><policy context="default">
		<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`)
	w.daemon("exec dbus-daemon --config-file=../run/bus.conf --print-address").prints("unix:")
}

func (w *world) withDisplay() {
	x := w.daemon("exec Xvfb -displayfd 1 -screen 0 900x500x24 -nolisten tcp")
	x.prints("\n")
	w.setenv("DISPLAY=:" + strings.TrimSpace(x.stdout.String()))
}

// withDunst starts a real notification server. A click opens its menu of
// buttons, in which the one that click names is picked.
func (w *world) withDunst() {
	w.withBus()
	w.withDisplay()
	w.write("run/menu", "#!/bin/sh\ngrep -F \"$(cat "+w.path("run/button")+")\"\n")
	w.write("run/dunstrc", "[global]\norigin = top-left\noffset = 0x0\nwidth = 900\nheight = 500\nmarkup = full\nfont = DejaVu Sans 12\n"+
		"mouse_left_click = context\ndmenu = "+w.path("run/menu")+"\n")
	w.daemon("chmod +x ../run/menu; DBUS_SESSION_BUS_ADDRESS=unix:path=$XDG_RUNTIME_DIR/bus exec dunst -config ../run/dunstrc")
	eventually(w.t, func() bool { return w.displayed() == "0" }, "dunst")
}

func (w *world) displayed() string {
	return strings.TrimSpace(w.sh("DBUS_SESSION_BUS_ADDRESS=unix:path=$XDG_RUNTIME_DIR/bus dunstctl count displayed 2>/dev/null || true"))
}

func (w *world) click(button string) {
	eventually(w.t, func() bool { return w.displayed() == "1" }, "a notification")
	w.write("run/button", button)
	time.Sleep(prompt.FirstMoment + 300*time.Millisecond)
	if file := os.Getenv("QUBICLE_SCREENSHOT"); file != "" {
		w.sh(`import -window root -trim "$1"`, file)
	}
	w.sh("xdotool mousemove 30 30 click 1")
}

// notifier is a notification server that a test works, on a real bus.
type notifier struct {
	t     testing.TB
	conn  *dbus.Conn
	shown chan notification
	count uint32
}

type notification struct {
	id            uint32
	summary, body string
	actions       []string
	urgency       any
}

const notifications, notificationsPath = "org.freedesktop.Notifications", "/org/freedesktop/Notifications"

func (w *world) connectBus() *dbus.Conn {
	conn, err := dbus.Connect("unix:path=" + w.path("run/bus"))
	must(w.t, err)
	w.t.Cleanup(func() { conn.Close() })
	return conn
}

func (w *world) withNotifier() *notifier {
	w.withBus()
	n := &notifier{t: w.t, conn: w.connectBus(), shown: make(chan notification, 100)}
	must(w.t, n.conn.ExportMethodTable(map[string]any{
		"GetCapabilities":   func() ([]string, *dbus.Error) { return []string{"actions", "body", "body-markup"}, nil },
		"CloseNotification": func(uint32) *dbus.Error { return nil },
		"Notify": func(_ string, _ uint32, _, summary, body string, actions []string, hints map[string]dbus.Variant, _ int32) (uint32, *dbus.Error) {
			id := atomic.AddUint32(&n.count, 1)
			n.shown <- notification{id, summary, body, actions, hints["urgency"].Value()}
			return id, nil
		},
	}, notificationsPath, notifications))
	_, err := n.conn.RequestName(notifications, 0)
	must(w.t, err)
	return n
}

func (n *notifier) next() notification {
	n.t.Helper()
	select {
	case shown := <-n.shown:
		return shown
	case <-time.After(patience):
		n.t.Fatal("no prompt came")
		return notification{}
	}
}

func (n *notifier) press(shown notification, action string) {
	must(n.t, n.conn.Emit(notificationsPath, notifications+".ActionInvoked", shown.id, action))
}

// answer reads the next prompt, as a person would, and presses a button.
func (n *notifier) answer(action string) notification {
	n.t.Helper()
	shown := n.next()
	time.Sleep(prompt.FirstMoment)
	equal(n.t, len(n.shown), 0) // one at a time
	n.press(shown, action)
	return shown
}

// coolOff ends the pause that follows a refusal.
func (w *world) coolOff() { w.sh("find .. -name '*.refused' -delete") }

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is not in:\n%s", part, text)
		}
	}
}

func TestThePrompt(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	n := w.withNotifier()
	const bypass = `qubicle exec --bypass -- echo "$@"`

	p := w.start(bypass, "<b>two words</b>", "\x1b\u202e")
	shown := n.answer("once")
	p.exits(0)
	contains(t, shown.body, `echo '&lt;b&gt;two words&lt;/b&gt;' $'&#92;x1b&#92;u202e'`)
	equal(t, fmt.Sprint(shown.actions, shown.urgency), "[once Once deny Deny] 2")

	// Neither a click in the first moment nor a signal from another program counts.
	p = w.start(bypass)
	n.press(n.next(), "once")
	shown = n.next()
	time.Sleep(prompt.FirstMoment)
	forger := w.connectBus()
	var names []string
	must(t, forger.BusObject().Call("org.freedesktop.DBus.ListNames", 0).Store(&names))
	for _, name := range names {
		if strings.HasPrefix(name, ":") {
			w.sh(`dbus-send --bus=unix:path=$XDG_RUNTIME_DIR/bus --dest="$1" --type=signal "$2" "$3.ActionInvoked" "uint32:$4" string:once`,
				name, notificationsPath, notifications, fmt.Sprint(shown.id))
		}
	}
	must(t, n.conn.Emit(notificationsPath, notifications+".NotificationClosed", shown.id, uint32(2)))
	p.exits(126, "said no")
	w.start(bypass).exits(126, "refused less than")
	w.coolOff()

	// Each of a queue gets its own answer, even after a refusal.
	queue := map[string]*process{}
	for _, word := range []string{"once", "deny", "run"} { // "run" is not on offer here
		queue[word] = w.start(bypass, word)
	}
	eventually(t, func() bool { return w.sh("ls ~/.local/state/qubicle/locks | grep -c '^prompt.*[0-9]$'") == "3\n" }, "a queue")
	for range queue {
		shown := n.next()
		time.Sleep(prompt.FirstMoment)
		equal(t, len(n.shown), 0)
		n.press(shown, shown.body[strings.LastIndexByte(shown.body, ' ')+1:])
	}
	queue["once"].exits(0)
	queue["deny"].exits(126, "said no")
	queue["run"].exits(126, "said no")
	w.coolOff()

	p = w.start(bypass)
	n.next()
	n.conn.Close()
	p.exits(126, "the notification server went away")
}

func TestSilenceIsARefusal(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withNotifier()
	w.start("qubicle exec --bypass -- true").exits(126, "nobody answered")
}

func TestTheWindowWhereThereAreNoButtons(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.withDisplay()
	w.env = append(w.env, "NO_AT_BRIDGE=1", "DBUS_SESSION_BUS_ADDRESS=unix:path=/nonexistent")
	for keys, status := range map[string]int{"Return": 126, "Escape": 126, "Tab Return": 0} {
		p := w.start("qubicle exec --bypass -- true")
		w.sh(`window=$(timeout 100 xdotool search --sync --onlyvisible --name '^Qubicle$'); sleep 1; xdotool windowfocus --sync $window key $1`, keys)
		p.exits(status)
		if status != 0 {
			contains(t, p.stderr.String(), "said no")
		}
		w.coolOff()
	}
}

func TestApproveInAnotherTerminal(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	first := w.onTerminal("exec qubicle exec --bypass -- echo 'it ran'")
	first.prints("run qubicle approve in another terminal")
	first.press("y\r") // the agent could have typed this
	second := w.onTerminal("exec qubicle approve")
	second.prints("command: echo 'it ran'")
	second.prints("Allow [o]nce or [D]eny? ")
	second.press("o\r")
	first.exits(0)

	p := w.start("setsid -w qubicle exec --bypass -- echo again")
	eventually(t, func() bool { return strings.Count(second.stdout.String(), "Allow") == 2 }, "a second question")
	second.press("\r")
	p.exits(126, "said no")
	second.press("\x03")
	second.exits(0)
	w.start("yes | qubicle approve").exits(1, "no terminal")
}
