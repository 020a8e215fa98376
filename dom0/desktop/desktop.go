// Package desktop shows prompts in a graphical session.
package desktop

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"html"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/godbus/dbus/v5"

	"qubicle/dom0/prompt"
	"qubicle/qrexec-services/approve"
)

const (
	server     = "org.freedesktop.Notifications"
	serverPath = "/org/freedesktop/Notifications"
	critical   = byte(2)
)

var errNoButtons = errors.New("no notification server offers buttons")

// Show is a prompt.Display. It uses a notification with buttons, or else a dialogue window. It
// returns prompt.ErrNobody if neither is available.
func Show(ctx context.Context, p prompt.Prompt) (approve.Answer, error) {
	answer, err := notify(ctx, p)
	if errors.Is(err, errNoButtons) {
		return window(ctx, p)
	}
	return answer, err
}

// Connect connects to the session bus.
func Connect(ctx context.Context) (*dbus.Conn, error) {
	// With an explicit address, the library does not start a new bus that has no desktop.
	runtimeDir := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprintf("/run/user/%d", os.Getuid()))
	address := cmp.Or(os.Getenv("DBUS_SESSION_BUS_ADDRESS"), "unix:path="+dbus.EscapeBusAddressValue(runtimeDir+"/bus"))
	conn, err := dbus.Dial(address)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := errors.Join(conn.Auth(nil), conn.Hello()); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func notify(ctx context.Context, p prompt.Prompt) (approve.Answer, error) {
	conn, err := Connect(ctx)
	if err != nil {
		return approve.Deny, errNoButtons
	}
	defer conn.Close()
	var capabilities []string
	var owner string
	if conn.Object(server, serverPath).CallWithContext(ctx, server+".GetCapabilities", 0).Store(&capabilities) != nil ||
		!slices.Contains(capabilities, "actions") || !slices.Contains(capabilities, "body") ||
		conn.BusObject().CallWithContext(ctx, "org.freedesktop.DBus.GetNameOwner", 0, server).Store(&owner) != nil {
		return approve.Deny, errNoButtons
	}
	signals := make(chan *dbus.Signal, 16)
	conn.Signal(signals)
	if err := errors.Join(
		conn.AddMatchSignalContext(ctx, dbus.WithMatchSender(owner), dbus.WithMatchInterface(server)),
		conn.AddMatchSignalContext(ctx, dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, owner)),
	); err != nil {
		return approve.Deny, err
	}

	if slices.Contains(capabilities, "body-markup") {
		// Some servers read \n as a line break, so the backslash goes as an entity too.
		p.Body = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `\`, "&#92;").Replace(p.Body)
	}
	var actions []string // none is "default", so a click beside the buttons allows nothing
	for _, answer := range p.Answers() {
		actions = append(actions, string(answer), answer.Label())
	}
	var id uint32
	notifications, hints := conn.Object(owner, serverPath), map[string]dbus.Variant{"urgency": dbus.MakeVariant(critical)}
	err = notifications.CallWithContext(ctx, server+".Notify", 0,
		"Qubicle", uint32(0), "dialog-password", p.Title, p.Body, actions, hints, int32(0)).Store(&id)
	if err != nil {
		return approve.Deny, err
	}
	defer notifications.Go(server+".CloseNotification", dbus.FlagNoReplyExpected, nil, id)

	for {
		select {
		case <-ctx.Done():
			return approve.Deny, nil
		case s, open := <-signals:
			switch {
			case !open || s.Name == "org.freedesktop.DBus.NameOwnerChanged":
				return approve.Deny, errors.New("the notification server went away")
			case s.Sender != owner || len(s.Body) != 2 || s.Body[0] != id: // anyone on the bus can send us a signal
			case s.Name == server+".ActionInvoked":
				action, _ := s.Body[1].(string)
				return approve.Answer(action), nil
			case s.Name == server+".NotificationClosed":
				return approve.Deny, nil
			}
		}
	}
}

// window shows a dialogue in which Enter and Escape both deny.
func window(ctx context.Context, p prompt.Prompt) (approve.Answer, error) {
	if os.Getenv("DISPLAY") == "" && os.Getenv("WAYLAND_DISPLAY") == "" {
		return approve.Deny, prompt.ErrNobody
	}
	zenity := []string{"zenity", "--question", "--default-cancel", "--no-markup", "--no-wrap", "--title=Qubicle",
		"--text=" + p.Title + "\n\n" + p.Body, "--ok-label=" + approve.Once.Label(), "--cancel-label=" + approve.Deny.Label()}
	// kdialog guesses whether text is markup, so it is given markup.
	rich := strings.NewReplacer("\n", "<br>", `\`, "&#92;").Replace(html.EscapeString(p.Title + "\n\n" + p.Body))
	kdialog := []string{"kdialog", "--title", "Qubicle", "--default", approve.Deny.Label(), "--menu", "<qt>" + rich + "</qt>"}
	for _, answer := range slices.Backward(p.Answers()) {
		kdialog = append(kdialog, answer.Label(), answer.Label())
	}
	if p.Lasting {
		zenity = append(zenity, "--extra-button="+approve.ForRun.Label())
	}
	for _, argv := range [][]string{zenity, kdialog} {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env = append(os.Environ(), "LC_ALL=C.UTF-8")
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		out, err := cmd.Output()
		switch label := strings.TrimSpace(string(out)); {
		case errors.Is(err, exec.ErrNotFound) || hasNoDisplay(err):
		case label == approve.ForRun.Label():
			return approve.ForRun, nil
		case err == nil && (label == approve.Once.Label() || argv[0] == "zenity"):
			return approve.Once, nil
		default:
			return approve.Deny, nil
		}
	}
	return approve.Deny, prompt.ErrNobody
}

// hasNoDisplay recognises the failure of GTK and Qt when nobody is logged in. Its status is that of Deny.
func hasNoDisplay(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && (bytes.Contains(exit.Stderr, []byte("open display")) || bytes.Contains(exit.Stderr, []byte("connect to display")))
}
