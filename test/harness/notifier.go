package harness

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"qubicle/dom0/prompt"
)

// WithBus starts a session bus that programs can find only through XDG_RUNTIME_DIR.
func (w *World) WithBus() {
	w.Write("run/bus.conf", `<busconfig><listen>unix:path=`+w.Path("run/bus")+`</listen><policy context="default">
		<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`)
	w.Daemon("exec dbus-daemon --config-file=../run/bus.conf --print-address").Prints("unix:")
}

// Notifier is a notification server that a test controls, on a real bus.
type Notifier struct {
	t     testing.TB
	Conn  *dbus.Conn
	Shown chan Notification
	count uint32
}

// Notification is a prompt as the desktop received it.
type Notification struct {
	ID            uint32
	Summary, Body string
	Actions       []string
	Urgency       any
}

// The D-Bus name and path of a notification server.
const (
	Notifications     = "org.freedesktop.Notifications"
	NotificationsPath = "/org/freedesktop/Notifications"
)

// ConnectBus connects to the bus that WithBus started.
func (w *World) ConnectBus() *dbus.Conn {
	conn, err := dbus.Connect("unix:path=" + w.Path("run/bus"))
	Must(w.T, err)
	w.T.Cleanup(func() { conn.Close() })
	return conn
}

// WithNotifier starts a session bus with a Notifier on it.
func (w *World) WithNotifier() *Notifier {
	w.WithBus()
	n := &Notifier{t: w.T, Conn: w.ConnectBus(), Shown: make(chan Notification, 100)}
	Must(w.T, n.Conn.ExportMethodTable(map[string]any{
		"GetCapabilities":   func() ([]string, *dbus.Error) { return []string{"actions", "body", "body-markup"}, nil },
		"CloseNotification": func(uint32) *dbus.Error { return nil },
		"Notify": func(_ string, _ uint32, _, summary, body string, actions []string, hints map[string]dbus.Variant, _ int32) (uint32, *dbus.Error) {
			id := atomic.AddUint32(&n.count, 1)
			n.Shown <- Notification{id, summary, body, actions, hints["urgency"].Value()}
			return id, nil
		},
	}, NotificationsPath, Notifications))
	_, err := n.Conn.RequestName(Notifications, 0)
	Must(w.T, err)
	return n
}

// Next waits for the next prompt.
func (n *Notifier) Next() Notification {
	n.t.Helper()
	select {
	case shown := <-n.Shown:
		return shown
	case <-time.After(WaitTimeout):
		n.t.Fatal("no prompt came")
		return Notification{}
	}
}

// Press presses a button of a prompt at once.
func (n *Notifier) Press(shown Notification, action string) {
	Must(n.t, n.Conn.Emit(NotificationsPath, Notifications+".ActionInvoked", shown.ID, action))
}

// Answer reads the next prompt, as a person would, and presses a button.
func (n *Notifier) Answer(action string) Notification {
	n.t.Helper()
	shown := n.Next()
	time.Sleep(prompt.MinAnswerTime)
	Equal(n.t, len(n.Shown), 0) // one at a time
	n.Press(shown, action)
	return shown
}

// EndRefusalPause ends the pause that follows a refusal.
func (w *World) EndRefusalPause() { w.Sh("find .. -name '*.refused' -delete") }

// AllowAll presses Once on every prompt.
func (n *Notifier) AllowAll() {
	go func() {
		for {
			select {
			case shown := <-n.Shown:
				time.Sleep(prompt.MinAnswerTime)
				_ = n.Conn.Emit(NotificationsPath, Notifications+".ActionInvoked", shown.ID, "once") // the test may be over
			case <-n.t.Context().Done():
				return
			}
		}
	}()
}
