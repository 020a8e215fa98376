package harness

import (
	"io"
	"os"
	"syscall"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// Terminal is a script on a terminal of ours. Its stdout has all that is drawn.
type Terminal struct {
	*Process
	Keys, tty *os.File
}

// OnTerminal is like Start, but gives the script a terminal.
func (w *World) OnTerminal(script string, args ...string) *Terminal {
	master, tty, err := pty.Open()
	Must(w.T, err)
	w.T.Cleanup(func() {
		master.Close()
		tty.Close()
	})
	Must(w.T, pty.Setsize(master, &pty.Winsize{Rows: 30, Cols: 100}))
	p := &Process{Cmd: w.Command(script, args...)}
	p.Cmd.Stdin, p.Cmd.Stdout, p.Cmd.Stderr = tty, tty, tty
	p.Cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	Must(w.T, p.Cmd.Start())
	go func() { _, _ = io.Copy(&p.Stdout, master) }()
	return &Terminal{w.watch(p), master, tty}
}

// Press types keys.
func (s *Terminal) Press(keys string) {
	_, err := s.Keys.WriteString(keys)
	Must(s.t, err)
}

// IsCooked reports whether line editing, echo and signal keys are all on.
func (s *Terminal) IsCooked() bool {
	modes, err := unix.IoctlGetTermios(int(s.tty.Fd()), unix.TCGETS)
	Must(s.t, err)
	return modes.Lflag&(unix.ICANON|unix.ECHO|unix.ISIG) == unix.ICANON|unix.ECHO|unix.ISIG
}
