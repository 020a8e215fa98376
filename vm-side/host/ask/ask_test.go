package ask

import (
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"qubicle/dom0/prompt"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/approve"
	"qubicle/vm-side/git/gittest"
)

// withoutDesktop leaves qubicle approve as the only way to answer.
func withoutDesktop(t *testing.T) {
	t.Setenv("DBUS_SESSION_BUS_ADDRESS", "unix:path="+gittest.Isolate(t)+"/absent")
	t.Setenv("DISPLAY", "")
	t.Setenv("WAYLAND_DISPLAY", "")
}

func TestWhatCannotBeShownIsRefused(t *testing.T) {
	withoutDesktop(t)
	absent, long := Person{Announce: func(string) bool { return false }}, strings.Repeat("x", maxCommandLine)
	gittest.WantError(t, Bypass{Argv: []string{long}}.Ask(t.Context(), "test", absent), "too long to show in full")
	gittest.WantError(t, Address{URL: long}.Ask(t.Context(), absent), "too long to show in full")
	gittest.WantError(t, Bypass{Argv: []string{"true"}}.Ask(t.Context(), "test", absent), "nobody to ask")
	gittest.WantError(t, Address{URL: "https://a.example"}.Ask(t.Context(), absent), "nobody to ask")
}

func TestACommandCannotForgeLinesOfItsPrompt(t *testing.T) {
	withoutDesktop(t)
	ctx, withdraw := context.WithCancel(t.Context())
	defer withdraw()
	var shown string
	person := Person{Announce: func(string) bool { return true }, Say: func(format string, args ...any) {
		shown = fmt.Sprintf(format, args...)
		withdraw()
	}}
	const forged = "x\n  program: \x1b[2Jls"
	err := Bypass{Argv: []string{forged}, Program: forged, Dir: forged, Planted: true}.Ask(ctx, "test", person)
	gittest.WantError(t, err, "context canceled")
	if strings.Count(shown, "\n  program:") != 1 || strings.Contains(shown, "\x1b") || !strings.Contains(shown, "The agent may have written") {
		t.Errorf("the prompt is %q", shown)
	}
}

func TestTypedAnswers(t *testing.T) {
	for _, c := range []struct {
		early, typed string
		lasting      bool
		want         approve.Answer
	}{
		{typed: " Y ", want: approve.Once},
		{typed: "r", lasting: true, want: approve.ForRun},
		{typed: "r", want: approve.Deny},
		{typed: "oh no", want: approve.Deny},
		{early: "yes", want: approve.Deny},
	} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer near.Close()
			lines := make(chan string, 1)
			lines <- c.early
			go answer(t.Context(), far, lines, io.Discard)
			gittest.Must(t, frame.Write(near, prompt.Prompt{Lasting: c.lasting}))
			time.Sleep(time.Minute) // on the test's own clock
			lines <- c.typed
			var got approve.Answer
			if err := frame.Read(near, maxPrompt, &got); got != c.want {
				t.Errorf("%+v: got %q and %v", c, got, err)
			}
		})
	}
}
