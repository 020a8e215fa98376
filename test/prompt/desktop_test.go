package prompt

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"qubicle/dom0/prompt"
	"qubicle/test/harness"
)

// setenv sets a variable for the user, and for dom0.
func setenv(w *harness.World, entry string) {
	w.Env = append(w.Env, entry)
	w.Sh(`mkdir -p $QREXEC_TEST_DIR/dom0; echo "$1" >>$QREXEC_TEST_DIR/dom0/env`, entry)
}

func withDisplay(w *harness.World) {
	x := w.Daemon("exec Xvfb -displayfd 1 -screen 0 900x500x24 -nolisten tcp")
	x.Prints("\n")
	setenv(w, "DISPLAY=:"+strings.TrimSpace(x.Stdout.String()))
}

// withDunst starts a real notification server. A click opens its menu of
// buttons, in which the one that click names is picked.
func withDunst(w *harness.World) {
	w.WithBus()
	withDisplay(w)
	w.Write("run/menu", "#!/bin/sh\ngrep -F \"$(cat "+w.Path("run/button")+")\"\n")
	w.Write("run/dunstrc", "[global]\norigin = top-left\noffset = 0x0\nwidth = 900\nheight = 500\nmarkup = full\nfont = DejaVu Sans 12\n"+
		"mouse_left_click = context\ndmenu = "+w.Path("run/menu")+"\n")
	w.Daemon("chmod +x ../run/menu; DBUS_SESSION_BUS_ADDRESS=unix:path=$XDG_RUNTIME_DIR/bus exec dunst -config ../run/dunstrc")
	harness.Eventually(w.T, func() bool { return countDisplayed(w) == "0" }, "dunst")
}

func countDisplayed(w *harness.World) string {
	return strings.TrimSpace(w.Sh("DBUS_SESSION_BUS_ADDRESS=unix:path=$XDG_RUNTIME_DIR/bus dunstctl count displayed 2>/dev/null || true"))
}

func click(w *harness.World, button string) {
	harness.Eventually(w.T, func() bool { return countDisplayed(w) == "1" }, "a notification")
	w.Write("run/button", button)
	time.Sleep(prompt.MinAnswerTime + 300*time.Millisecond)
	if file := os.Getenv("QUBICLE_SCREENSHOT"); file != "" {
		w.Sh(`import -window root -trim "$1"`, file)
	}
	w.Sh("xdotool mousemove 30 30 click 1")
}

func TestThePrompt(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	n := w.WithNotifier()
	const bypass = `qubicle exec --bypass -- echo "$@"`

	p := w.Start(bypass, "<b>two words</b>", "\x1b\u202e")
	shown := n.Answer("once")
	p.Exits(0)
	harness.Contains(t, shown.Body, `echo '&lt;b&gt;two words&lt;/b&gt;' $'&#92;x1b&#92;u202e'`)
	harness.Equal(t, fmt.Sprint(shown.Actions, shown.Urgency), "[once Once deny Deny] 2")

	// Neither a click in the first moment nor a signal from another program counts.
	p = w.Start(bypass)
	n.Press(n.Next(), "once")
	shown = n.Next()
	time.Sleep(prompt.MinAnswerTime)
	forger := w.ConnectBus()
	var names []string
	harness.Must(t, forger.BusObject().Call("org.freedesktop.DBus.ListNames", 0).Store(&names))
	for _, name := range names {
		if strings.HasPrefix(name, ":") {
			w.Sh(`dbus-send --bus=unix:path=$XDG_RUNTIME_DIR/bus --dest="$1" --type=signal "$2" "$3.ActionInvoked" "uint32:$4" string:once`,
				name, harness.NotificationsPath, harness.Notifications, fmt.Sprint(shown.ID))
		}
	}
	harness.Must(t, n.Conn.Emit(harness.NotificationsPath, harness.Notifications+".NotificationClosed", shown.ID, uint32(2)))
	p.Exits(126, "said no")
	w.Start(bypass).Exits(126, "refused less than")
	w.EndRefusalPause()

	// Each of a queue gets its own answer, even after a refusal.
	queue := map[string]*harness.Process{}
	for _, word := range []string{"once", "deny", "run"} { // "run" is not on offer here
		queue[word] = w.Start(bypass, word)
	}
	harness.Eventually(t, func() bool { return w.Sh("ls ~/.local/state/qubicle/locks | grep -c '^prompt.*[0-9]$'") == "3\n" }, "a queue")
	for range queue {
		shown := n.Next()
		time.Sleep(prompt.MinAnswerTime)
		harness.Equal(t, len(n.Shown), 0)
		n.Press(shown, shown.Body[strings.LastIndexByte(shown.Body, ' ')+1:])
	}
	queue["once"].Exits(0)
	queue["deny"].Exits(126, "said no")
	queue["run"].Exits(126, "said no")
	w.EndRefusalPause()

	p = w.Start(bypass)
	n.Next()
	n.Conn.Close()
	p.Exits(126)
	// The bus says the second if the server goes before its reply has been sent.
	if said := p.Stderr.String(); !strings.Contains(said, "the notification server went away") && !strings.Contains(said, "disconnected from message bus") {
		t.Errorf("the refusal does not name its cause: %s", said)
	}
}

func TestSilenceIsARefusal(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithNotifier()
	w.Start("qubicle exec --bypass -- true").Exits(126, "nobody answered")
}

func TestTheWindowWhereThereAreNoButtons(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	withDisplay(w)
	w.Env = append(w.Env, "NO_AT_BRIDGE=1", "DBUS_SESSION_BUS_ADDRESS=unix:path=/nonexistent")
	for keys, status := range map[string]int{"Return": 126, "Escape": 126, "Tab Return": 0} {
		p := w.Start("qubicle exec --bypass -- true")
		w.Sh(`window=$(timeout 100 xdotool search --sync --onlyvisible --name '^Qubicle$'); sleep 1; xdotool windowfocus --sync $window key $1`, keys)
		p.Exits(status)
		if status != 0 {
			harness.Contains(t, p.Stderr.String(), "said no")
		}
		w.EndRefusalPause()
	}
}

func TestApproveInAnotherTerminal(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	first := w.OnTerminal("exec qubicle exec --bypass -- echo 'it ran'")
	first.Prints("run qubicle approve in another terminal")
	first.Press("y\r") // the agent could have typed this
	second := w.OnTerminal("exec qubicle approve")
	second.Prints("command: echo 'it ran'")
	second.Prints("Allow [o]nce or [D]eny? ")
	second.Press("o\r")
	first.Exits(0)

	p := w.Start("setsid -w qubicle exec --bypass -- echo again")
	harness.Eventually(t, func() bool { return strings.Count(second.Stdout.String(), "Allow") == 2 }, "a second question")
	second.Press("\r")
	p.Exits(126, "said no")
	second.Press("\x03")
	second.Exits(0)
	w.Start("yes | qubicle approve").Exits(1, "no terminal")
}

func TestAClickInDom0SignsACommit(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithKeys()
	withDunst(w)
	w.Sh("qubicle-vault keys | sed '/# other/,$d' >$CONFIG.new; mv $CONFIG.new $CONFIG; mkdir $QREXEC_TEST_DIR/agent-vault/wire")
	const commit = `qubicle run --layer qubes -- sh -c 'echo a >>f; git add f; git commit -qS -m "Fix the <b>login</b> form"'`

	p := w.Start(commit)
	click(w, "Once")
	p.Exits(0)
	w.Sh("qubicle apply --branch signed; git verify-commit signed")

	p = w.Start(commit)
	click(w, "Deny")
	p.Exits(128, "the vault refused: the person said no")
	harness.Contains(t, w.Sh("qubicle log; HOME=$QREXEC_TEST_DIR/dom0/home qubicle-dom0 log"),
		"sign allow", "sign deny", "approve allow", "approve deny", "source=agent-vault", "Fix the <b>login</b> form")

	pem, err := os.ReadFile(w.Path("home/.ssh/key"))
	harness.Must(t, err)
	key, err := ssh.ParseRawPrivateKey(pem)
	harness.Must(t, err)
	private := key.(*ed25519.PrivateKey)
	var crossed []byte
	files, _ := filepath.Glob(w.Path("qubes/agent-vault/wire/*.out"))
	for _, file := range append(files, w.Path("home/.local/state/qubicle/audit.log")) {
		content, err := os.ReadFile(file)
		harness.Must(t, err)
		crossed = append(crossed, content...)
	}
	harness.Contains(t, string(crossed), "BEGIN SSH SIGNATURE")
	for shift := range 3 { // raw, and at every alignment of base64
		secret := private.Seed()[shift : shift+12]
		if bytes.Contains(crossed, secret) || strings.Contains(string(crossed), base64.StdEncoding.EncodeToString(secret)) {
			t.Error("the private key crossed to the client")
		}
	}
}

func TestWithNobodyLoggedInNobodyHasRefused(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.WithKeys()
	w.Sh("qubicle-vault keys | sed '/# other/,$d' >$CONFIG.new; mv $CONFIG.new $CONFIG")
	w.Write("qubes/dom0/env", "DISPLAY=:9999\n")
	w.Start(`qubicle run --layer qubes -- git commit -qS --allow-empty -m x`).Exits(128, "there is nobody to ask")
	harness.Contains(t, w.Sh("HOME=$QREXEC_TEST_DIR/dom0/home qubicle-dom0 log"), "there is nobody to ask")
}
