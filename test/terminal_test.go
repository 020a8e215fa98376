package test

import (
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"
)

// screen is a script on a terminal of ours. Its stdout has all that is drawn.
type screen struct {
	*process
	keys, tty *os.File
}

func (w *world) onTerminal(script string, args ...string) *screen {
	master, tty, err := pty.Open()
	must(w.t, err)
	w.t.Cleanup(func() {
		master.Close()
		tty.Close()
	})
	must(w.t, pty.Setsize(master, &pty.Winsize{Rows: 30, Cols: 100}))
	p := &process{cmd: w.command(script, args...)}
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = tty, tty, tty
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must(w.t, p.cmd.Start())
	go func() { _, _ = io.Copy(&p.stdout, master) }()
	return &screen{w.watch(p), master, tty}
}

func (s *screen) press(keys string) {
	_, err := s.keys.WriteString(keys)
	must(s.t, err)
}

func (s *screen) cooked() bool {
	modes, err := unix.IoctlGetTermios(int(s.tty.Fd()), unix.TCGETS)
	must(s.t, err)
	return modes.Lflag&(unix.ICANON|unix.ECHO|unix.ISIG) == unix.ICANON|unix.ECHO|unix.ISIG
}

func TestAnInteractiveCommand(t *testing.T) {
	eachLayer(t, func(t *testing.T, w *world) {
		s := w.onTerminal(`exec qubicle run $L -- bash -c "$1"`, `
			trap 'echo "now $(stty size)"' WINCH
			echo "size $(stty size) on $(tty)"
			until read -r line; do :; done
			printf '\e[?1049h\e[?25l\e[31mgot %s\n' "$line"
			echo "$line" >typed
			while :; do sleep 0.1; done`)
		s.prints("size 30 100 on /dev/pts/0")
		equal(t, s.cooked(), false)
		s.press("héllo ✓\r")
		s.prints("\x1b[31mgot héllo ✓")
		must(t, pty.Setsize(s.keys, &pty.Winsize{Rows: 41, Cols: 132}))
		s.prints("now 41 132")
		s.press("\x03")
		s.exits(130)
		s.prints("\x1b[?1049l\x1b[?25h\x1b[0m")
		s.prints("1 file changed")
		equal(t, s.cooked(), true)
	})
}

func TestTheEscapeKeysStopADeafCommand(t *testing.T) {
	t.Parallel()
	s := newWorld(t).onTerminal(`exec qubicle run -- sh -c 'stty raw; echo a >f; echo ready; sleep 600'`)
	s.prints("ready")
	s.press("\x03\x1d\x1d\x1d")
	s.exits(143)
	s.prints("1 file changed")
}

func TestTheTerminalIsRestoredWhenTheGuestDies(t *testing.T) {
	t.Parallel()
	s := newWorld(t).onTerminal(`exec qubicle run -- sh -c 'printf "\033[?1000hready"; sleep 600'`)
	s.prints("ready")
	must(t, syscall.Kill(s.below("serve qubicle.Run"), syscall.SIGKILL))
	s.exits(125)
	s.prints("the guest died")
	s.prints("\x1b[?1000l")
	equal(t, s.cooked(), true)
}

func TestAGuestCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	s := w.onTerminal(`qubicle run -- bash -c "$1"; qubicle show; qubicle list; PAGER=cat qubicle diff; echo end`, `
		attack=$'\e]52;c;ZXZpbA==\a\e]0;title\a\e[21t\eP$q"p\e\\\x9b6n'
		echo "$attack"; echo "$attack" >&2; echo "$attack" >"./${attack//\//}"
		stty -echo -icanon; printf '\e[6n'; read -rd R answer; echo "told ${answer#??}"`)
	s.exits(0)
	s.prints("end")
	s.prints("told 30;1")
	s.prints("\x1b[32m+\x1b[7m\\x1b\x1b[27m]52")
	for _, forbidden := range []string{"\x1b]", "\x1bP", "\x1b[21t", "\x1b[6n", "\x9b", "\a"} {
		if strings.Contains(s.stdout.String(), forbidden) {
			t.Errorf("%q reached the terminal: %s", forbidden, s)
		}
	}
}

func TestDiffIsPaged(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.sh("qubicle run -- sh -c 'seq 100000 >f'")
	s := w.onTerminal("exec qubicle diff")
	s.prints("\x1b[32m+20")
	s.press("q")
	s.exits(0)
	equal(t, strings.Contains(s.stdout.String(), "+100000"), false)
}

func TestALongStepShowsProgress(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.write("bed/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\nuntil test -e "+w.path("go")+"; do sleep 0.1; done; exec qubicle serve qubicle.Run\n")
	s := w.onTerminal("chmod +x $QREXEC_BED/agent-dvm/rpc/*; exec qubicle run --layer qubes -- true")
	s.prints("waiting for the guest")
	w.write("go", "")
	s.exits(0)
}
