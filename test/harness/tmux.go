package harness

import (
	"os"
	"strconv"
	"strings"

	"qubicle/internal/fsutil"
)

// Tmux is a shell in a real terminal emulator, with a server of its own.
type Tmux struct {
	w      *World
	socket string
}

// NewTmux starts bash in a terminal of that size, in the project.
func (w *World) NewTmux(columns, rows int) *Tmux {
	dir, err := os.MkdirTemp(w.Dir, "tmux-")
	Must(w.T, err)
	m := &Tmux{w, dir + "/socket"}
	Must(w.T, os.WriteFile(dir+"/conf", []byte("set -g status off\nset -s set-clipboard on\nset -s extended-keys on\n"), 0o600))
	w.Daemon(`exec tmux -D -f "$1/conf" -S "$1/socket"`, dir)
	Eventually(w.T, func() bool { return fsutil.Exists(m.socket) }, "tmux")
	m.Do("new-session", "-d", "-x", strconv.Itoa(columns), "-y", strconv.Itoa(rows), "env", "PS1=prompt> ", "bash", "--norc")
	m.Shows("prompt>")
	return m
}

// Do runs a tmux command, and returns what it prints.
func (m *Tmux) Do(args ...string) string {
	m.w.T.Helper()
	return m.w.Sh(`tmux -S "$@"`, append([]string{m.socket}, args...)...)
}

// Enter types a line.
func (m *Tmux) Enter(line string) {
	m.Do("send-keys", "-l", line)
	m.Do("send-keys", "Enter")
}

// String returns the text on the screen.
func (m *Tmux) String() string { return m.Do("capture-pane", "-pJ") }

// Shows waits until the screen has text.
func (m *Tmux) Shows(text string) {
	m.w.T.Helper()
	Eventually(m.w.T, func() bool { return strings.Contains(m.String(), text) }, "%q on the screen:\n%s", text, m)
}

// ShowsPrompt waits until the shell is ready for the next line. A command that is still
// ending would take the keys.
func (m *Tmux) ShowsPrompt() {
	m.w.T.Helper()
	Eventually(m.w.T, func() bool { return strings.HasSuffix(strings.TrimSpace(m.String()), "prompt>") }, "the prompt:\n%s", m)
}

// Close closes the terminal, as a person would close its window.
func (m *Tmux) Close() { m.Do("kill-server") }
