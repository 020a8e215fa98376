package ask

import (
	"context"
	"os"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"qubicle/dom0/desktop"
)

// notifyTimeout keeps a desktop that hangs from holding up the end of a run.
const notifyTimeout = 3 * time.Second

// Person is the user of a command, as far as the command can reach them.
type Person struct {
	Say func(format string, args ...any)
	// Announce reports whether they will learn of a question that the desktop cannot ask.
	Announce func(title string) bool
	// Show, if set, takes the place of Say for such a question, and adds where to answer it.
	Show func(question string)
	// Run is the ID of the run or the session that asks, and Label names it. Project is where that is.
	Run, Label, Project string
	// OnQuestions, if set, is told of each change in the number of questions that wait.
	OnQuestions func(change int)
	// IsAway, if set, reports whether a question should wait for longer than a minute.
	IsAway func() bool
}

// AtTerminal is the user of a command that may have a terminal of its own.
func AtTerminal(say func(format string, args ...any)) Person {
	return Person{Say: say, Announce: func(string) bool { return HasTerminal() }}
}

// HasTerminal reports whether this process has a controlling terminal.
func HasTerminal() bool {
	tty, err := os.Open("/dev/tty")
	tty.Close()
	return err == nil
}

// Notify shows a desktop notification that needs no answer, and reports whether it could.
func Notify(title, body string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), notifyTimeout)
	defer cancel()
	conn, err := desktop.Connect(ctx)
	if err != nil {
		return false
	}
	defer conn.Close()
	const name, defaultExpiry = "org.freedesktop.Notifications", int32(-1)
	// Most servers read the body as markup.
	body = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `\`, "&#92;").Replace(body)
	return conn.Object(name, "/org/freedesktop/Notifications").CallWithContext(ctx, name+".Notify", 0,
		"Qubicle", uint32(0), "dialog-information", title, body, []string{}, map[string]dbus.Variant{}, defaultExpiry).Err == nil
}
