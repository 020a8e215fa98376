package holder

import (
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/live"
)

func kinds(conn net.Conn) <-chan string {
	all := make(chan string, 1)
	go func() {
		defer conn.Close()
		var seen []string
		for event, err := range live.Events(conn) {
			if err == nil {
				seen = append(seen, fmt.Sprintf("%c:%s", event.Kind, event.Data))
			}
		}
		all <- strings.Join(seen, " ")
	}()
	return all
}

func follow(c *console) <-chan string {
	ours, theirs := net.Pipe()
	go c.serveFollower(theirs)
	synctest.Wait()
	return kinds(ours)
}

func TestEveryFollowerGetsTheEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		signals := make(chan os.Signal, 1)
		c := newConsole(theirs, live.Spec{Detach: true}, nil, signals)
		starter, early := kinds(ours), follow(c)
		c.Say("hello")
		c.running("1234")
		late := follow(c)
		// One that reads nothing holds nobody up.
		_, stalled := net.Pipe()
		go c.serveFollower(stalled)
		synctest.Wait()
		c.Close()
		c.Close()
		c.exit(failure.WithStatus(3, nil))
		for want, got := range map[string]string{
			"n:hello r:1234": <-starter, `n:hello r:1234 e: x:{"status":3}`: <-early, `r:1234 e: x:{"status":3}`: <-late,
		} {
			if got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		if len(signals) > 0 {
			t.Error("the end of the first client has stopped a detached run")
		}
	})
}

func TestAForegroundRunStopsWhenItsClientGoes(t *testing.T) {
	ours, theirs := net.Pipe()
	signals := make(chan os.Signal, 1)
	newConsole(theirs, live.Spec{}, nil, signals)
	ours.Close()
	if signal := <-signals; signal != syscall.SIGHUP {
		t.Errorf("got %v", signal)
	}
}
