package call

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/test/fakeguest"
	"qubicle/vm-side/git/gittest"
)

const started, running = runproto.EventStarted, runproto.EventRunning

type played struct {
	Outcome
	err    error
	took   time.Duration
	states []State
	said   string
}

// play runs a call on a clock that passes only when everything waits.
func play(t *testing.T, timing Timing, signals chan os.Signal, script func(*fakeguest.Guest)) (p played) {
	t.Helper()
	timing.Connect = time.Minute
	console, began := &fakeguest.Console{}, time.Now()
	c, err := New(fakeguest.Start(script), timing, console)
	gittest.Must(t, err)
	p.Outcome, p.err = c.Run(t.Context(), runproto.Request{}, Handlers{
		Provide: func(context.Context, Provisions) error { return nil },
		Entered: func(state State, _ Outcome) { p.states = append(p.states, state) },
		Receive: func(_ context.Context, work io.Reader) error {
			text, err := io.ReadAll(work)
			if err == nil && string(text) != "good" {
				err = errors.New("it is bad")
			}
			return err
		},
	}, signals)
	p.took, p.said = time.Since(began), console.Said()
	gittest.Must(t, c.Close(nil))
	gittest.WantError(t, c.AwaitStart(), "the run has ended")
	time.Sleep(time.Hour) // for the guest to notice
	return p
}

func finish(g *fakeguest.Guest, status int) {
	g.Exit(status)
	g.Open(runproto.StreamResult, []byte("good"))
}

func TestTheStatusAndTheResultMayComeInEitherOrder(t *testing.T) {
	for name, end := range map[string]func(*fakeguest.Guest){
		"status first": func(g *fakeguest.Guest) { finish(g, 3) },
		"result first": func(g *fakeguest.Guest) {
			g.Open(runproto.StreamResult, []byte("good"))
			time.Sleep(time.Second)
			g.Exit(3)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := play(t, Timing{}, nil, func(g *fakeguest.Guest) {
				g.Send(started, running)
				time.Sleep(24 * time.Hour) // a paused qube is no failure
				end(g)
			})
			if p.err != nil || p.Status != 3 || !slices.Equal(p.states, []State{Starting, Running, Exited}) {
				t.Errorf("%s: got %+v", name, p)
			}
		})
	}
}

func TestAHostileGuestEndsTheCall(t *testing.T) {
	for _, c := range []struct {
		want   string
		within time.Duration
		script func(*fakeguest.Guest)
	}{
		{`it sent "running" out of turn`, 0, func(g *fakeguest.Guest) { g.Send(running) }},
		{`it sent "started" out of turn`, 0, func(g *fakeguest.Guest) { g.Send(started, started) }},
		{`it sent "exited" out of turn`, 0, func(g *fakeguest.Guest) { g.Exit(0) }},
		{`it sent "exited" out of turn`, 0, func(g *fakeguest.Guest) { g.Send(started); g.Exit(256) }},
		{`it sent "running" out of turn`, 0, func(g *fakeguest.Guest) { g.Send(started, runproto.EventExited, running) }},
		{`it sent "paused" out of turn`, 0, func(g *fakeguest.Guest) { g.Send(started, running, runproto.EventPaused) }},
		{`it sent "status" out of turn`, 0, func(g *fakeguest.Guest) { // only the caller knows of an approval
			g.Send(started, running)
			g.Event(runproto.Event{Kind: runproto.EventStatus, Activity: "approval"})
		}},
		{"a stream that it may not ('g')", 0, func(g *fakeguest.Guest) { g.Open(runproto.StreamGateway, nil) }},
		{"the result was refused: it is bad", 0, func(g *fakeguest.Guest) { g.Open(runproto.StreamResult, nil) }},
		{"the link to the guest was cut", 0, func(g *fakeguest.Guest) { g.Link.Close() }},
		{"the guest stopped answering", time.Minute + time.Second, func(*fakeguest.Guest) {}},
		{"the guest took too long", TransferTimeout, (*fakeguest.Guest).Beat},
		{"the guest took too long", CollectTimeout, func(g *fakeguest.Guest) { g.Send(started); g.Exit(0); g.Beat() }},
		{"the guest took too long", 10 * time.Second, func(g *fakeguest.Guest) { g.Open(runproto.StreamResult, []byte("good")); g.Beat() }},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := play(t, Timing{}, nil, c.script)
			gittest.WantError(t, p.err, c.want)
			if p.took != c.within {
				t.Errorf("%s: after %s, and not %s", c.want, p.took, c.within)
			}
		})
	}
}

func TestALimitStopsTheCommandAndKeepsItsWork(t *testing.T) {
	for _, c := range []struct {
		timing   Timing
		lifetime int64
		stopsAt  time.Duration
		want     Outcome
	}{
		{Timing{Command: time.Hour}, 0, time.Hour, Outcome{TimedOut: true}},
		{Timing{Warning: "soon"}, 7200, 110 * time.Minute, Outcome{EndOfLife: true}},
		{Timing{Warning: "soon", Life: 4 * time.Minute}, 7200, 3 * time.Minute, Outcome{EndOfLife: true}},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := play(t, c.timing, nil, func(g *fakeguest.Guest) {
				g.Event(runproto.Event{Kind: started, Lifetime: c.lifetime})
				finish(g, int(g.AwaitStop()))
			})
			if p.err != nil || p.took != c.stopsAt || p.Status != int(syscall.SIGTERM) || p.TimedOut != c.want.TimedOut ||
				p.EndOfLife != c.want.EndOfLife || strings.HasPrefix(p.said, "soon") != c.want.EndOfLife {
				t.Errorf("%+v: got %+v", c.timing, p)
			}
		})
	}
}

func TestOnlyTheThirdSignalGivesTheWorkUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signals, got := make(chan os.Signal, 1), make(chan syscall.Signal, 3)
		p := play(t, Timing{}, signals, func(g *fakeguest.Guest) {
			g.Send(started)
			for range 3 {
				time.Sleep(time.Second)
				signals <- syscall.SIGINT
				got <- g.AwaitStop()
			}
		})
		if sent := []syscall.Signal{<-got, <-got, <-got}; failure.Status(p.err, 0) != 130 || !slices.Equal(sent, []syscall.Signal{syscall.SIGINT, syscall.SIGKILL, 0}) {
			t.Errorf("the guest got %v, and the error is %v", sent, p.err)
		}
	})
}

func TestAGuestsNoticesAreEscapedAndFew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := play(t, Timing{}, nil, func(g *fakeguest.Guest) {
			for range 100 {
				g.Event(runproto.Event{Kind: runproto.EventNotice, Message: "\x1b[2J"})
			}
			g.Send(started)
			finish(g, 0)
		})
		if strings.Count(p.said, "guest: ") != maxNotices || strings.Contains(p.said, "\x1b") {
			t.Errorf("said %q", p.said)
		}
	})
}

func TestWithoutProgress(t *testing.T) {
	if got := withoutProgress("10%\r50%\rdone\r\nnext\n"); got != "done\nnext" {
		t.Errorf("got %q", got)
	}
}
