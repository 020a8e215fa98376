package process

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"qubicle/vm-side/git/gittest"
)

func TestEnvFiltersMatchWholeNames(t *testing.T) {
	env := []string{"KEY=1", "KEYS=2", "A=KEY=3", "KEY=4"}
	got := fmt.Sprint(EnvOnly(env, "KEY"), EnvWithout(env, "KEY"), env)
	if want := "[KEY=1 KEY=4] [KEYS=2 A=KEY=3] [KEY=1 KEYS=2 A=KEY=3 KEY=4]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTailKeepsTheEndAndEscapesIt(t *testing.T) {
	var tail Tail
	for _, text := range []string{"first", strings.Repeat("x", 1<<20), strings.Repeat("y", 3000), "\x1b[2Jlast\n"} {
		if n, err := tail.Write([]byte(text)); n != len(text) || err != nil {
			t.Fatalf("wrote %d of %d bytes: %v", n, len(text), err)
		}
	}
	if got := tail.String(); len(got) > tailSize+10 || !strings.HasPrefix(got, "x") || !strings.HasSuffix(got, "last") || strings.Contains(got, "\x1b") {
		t.Errorf("got %d bytes: %q", len(got), got)
	}
}

func TestChild(t *testing.T) {
	failing, err := Start(exec.Command("sh", "-c", "echo why >&2; exit 3"))
	gittest.Must(t, err)
	if state := failing.Wait(time.Hour); state.ExitCode() != 3 || failing.UntrustedStderr.String() != "why" {
		t.Errorf("got %v and %q", state, &failing.UntrustedStderr)
	}
	stuck, err := Start(exec.Command("sleep", "60"))
	gittest.Must(t, err)
	if group, err := syscall.Getpgid(stuck.Pid()); group != stuck.Pid() {
		t.Errorf("Ctrl-C would reach the child, which is in the group %d: %v", group, err)
	}
	if state := stuck.Wait(0); state.String() != "signal: killed" {
		t.Errorf("got %v, want it killed", state)
	}
}
