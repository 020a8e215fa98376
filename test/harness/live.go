package harness

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// processesOf returns the processes of the world at dir whose command line holds text.
func processesOf(dir, text string) (found []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, _ := strconv.Atoi(entry.Name())
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		if !strings.Contains(strings.ReplaceAll(string(line), "\x00", " "), text) {
			continue
		}
		if env, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); bytes.Contains(env, []byte("TMPDIR="+dir+"/")) {
			found = append(found, pid)
		}
	}
	return found
}

// holderCommands start the processes that hold a run and a session.
var holderCommands = []string{"qubicle _hold", "qubicle _session"}

func holdersOf(dir string) (found []int) {
	for _, command := range holderCommands {
		found = append(found, processesOf(dir, command)...)
	}
	return found
}

// killHolders ends the runs that a test has left detached, and waits for their guests.
func killHolders(t testing.TB, dir string) {
	for _, pid := range holdersOf(dir) {
		all := Descendants(pid)
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
		AllGone(t, all)
	}
}

// Holders returns the processes that hold the world's runs.
func (w *World) Holders() []int { return holdersOf(w.Dir) }

// Holder waits until one process holds a run, and returns it.
func (w *World) Holder() int {
	w.T.Helper()
	var found []int
	Eventually(w.T, func() bool {
		found = w.Holders()
		return len(found) == 1
	}, "exactly one holder")
	return found[0]
}

// Until runs a script again and again until it succeeds.
func (w *World) Until(script string, args ...string) {
	w.T.Helper()
	Eventually(w.T, func() bool { return w.Start(script, args...).Status() == 0 }, "the success of %s", script)
}

// TourLiveCommands uses each command for live runs once, on a run with the given flags.
// The guest needs only BusyBox, and the profile must keep ~/notes.
func (w *World) TourLiveCommands(flags string) {
	w.T.Helper()
	w.Sh(`echo a >f; echo a >g; git init -q; git add .; git commit -qm one
		qubicle run -d --name tour $1 -- sh -c 'mkdir ~/notes; echo kept >~/notes/n; echo b >>f; echo ready; exec busybox httpd -f -p 8080'`, flags)
	w.Until("qubicle output tour | grep -q ready")
	w.Start(`echo in | qubicle shell tour -- sh -c 'cat >&2; exit 3'`).Exits(3, "in\n")
	Contains(w.T, w.Sh("qubicle diff tour"), "+b\n")
	w.Until(`curl -sf "$(qubicle forward tour 8080)f" | grep -q b`)
	Equal(w.T, w.Sh(`echo c >../in; qubicle cp ../in tour:/tmp/; qubicle cp tour:/tmp/in ../out; cat ../out`), "c\n")
	Equal(w.T, w.Sh(`echo mine >>g; qubicle sync tour; qubicle shell tour -- cat g`), "a\nmine\n")

	shell := w.OnTerminal(`exec qubicle shell tour -- sh -c 'stty size; read -r line; echo "got $line"'`)
	shell.Prints("30 100")
	shell.Press("keys\r")
	shell.Prints("got keys")
	shell.Exits(0)
	attached := w.OnTerminal("exec qubicle attach tour")
	Eventually(w.T, func() bool { return !attached.IsCooked() }, "the attach")
	attached.Press("\x1dd")
	attached.Exits(0)
	attached.Prints("detached from run tour")

	w.Start("qubicle stop tour; qubicle wait tour").Exits(143, "1 file changed")
	Equal(w.T, w.Sh(`qubicle resume tour -- sh -c 'cat ~/notes/n f g'`), "kept\na\nb\na\nmine\n")
}

// CheckResets checks that a connection to the port which command publishes is reset before any data comes.
func (w *World) CheckResets(command string, args ...string) {
	w.T.Helper()
	conn, err := net.Dial("tcp", strings.Split(w.Sh(command, args...), "/")[2])
	if err == nil {
		defer conn.Close()
		_, err = conn.Read(make([]byte, 1))
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		w.T.Fatalf("%s: got %v, want a reset", command, err)
	}
}
