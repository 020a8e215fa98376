package ask

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"qubicle/dom0/prompt"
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
	withoutDesktop(t)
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
		outcomes, lines := make(chan outcome, 1), make(chan string, 1)
		remove, err := offer(Question{Prompt: prompt.Prompt{Lasting: c.lasting}}, outcomes)
		gittest.Must(t, err)
		lines <- c.early
		answer(t.Context(), Waiting()[0], lines, typist{lines, c.typed})
		remove()
		if got := <-outcomes; got.answer != c.want {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

// typist types a line when it is asked.
type typist struct {
	lines chan<- string
	line  string
}

func (t typist) Write(text []byte) (int, error) {
	if strings.HasPrefix(string(text), "Allow ") && strings.HasSuffix(string(text), "? ") {
		t.lines <- t.line
	}
	return len(text), nil
}

func TestOnlyTheFirstFittingAnswerCounts(t *testing.T) {
	withoutDesktop(t)
	outcomes := make(chan outcome, 2)
	remove, err := offer(Question{Run: "3fa9"}, outcomes)
	gittest.Must(t, err)
	q := Waiting()[0]
	if q.Run != "3fa9" || q.Answer(approve.ForRun) || !q.Answer(approve.Deny) || q.Answer(approve.Once) {
		t.Errorf("the wrong answer to %+v has counted", q)
	}
	gittest.WantError(t, (<-outcomes).err, "the person said no")
	remove()
	if q.IsOpen() || len(Waiting()) > 0 {
		t.Error("the question still waits")
	}
}

func TestAQuestionWaitsLongerForSomeoneWhoIsAway(t *testing.T) {
	for isAway, want := range map[bool]time.Duration{false: time.Minute, true: awayTimeout} {
		synctest.Test(t, func(t *testing.T) {
			asked := time.Now()
			_, err := Person{IsAway: func() bool { return isAway }}.await(t.Context(), nil)
			gittest.WantError(t, err, "nobody answered within "+want.String())
			if waited := time.Since(asked); waited != want { // on the test's own clock
				t.Errorf("it waited %s, not %s", waited, want)
			}
		})
	}
}
