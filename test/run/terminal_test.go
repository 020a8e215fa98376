package run

import (
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"qubicle/test/harness"
)

func TestAnInteractiveCommand(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		s := w.OnTerminal(`exec qubicle run $L -- bash -c "$1"`, `
			trap 'echo "now $(stty size)"' WINCH
			echo "size $(stty size) on $(tty)"
			until read -r line; do :; done
			printf '\e[?1049h\e[?25l\e[31mgot %s\n' "$line"
			echo "$line" >typed
			while :; do sleep 0.1; done`)
		s.Prints("size 30 100 on /dev/pts/0")
		harness.Equal(t, s.IsCooked(), false)
		s.Press("héllo ✓\r")
		s.Prints("\x1b[31mgot héllo ✓")
		harness.Must(t, pty.Setsize(s.Keys, &pty.Winsize{Rows: 41, Cols: 132}))
		s.Prints("now 41 132")
		s.Press("\x03")
		s.Exits(130)
		s.Prints("\x1b[?1049l\x1b[?25h\x1b[0m")
		s.Prints("1 file changed")
		harness.Equal(t, s.IsCooked(), true)
	})
}

func TestTheEscapeKeysStopACommandThatIgnoresSignals(t *testing.T) {
	t.Parallel()
	s := harness.NewWorld(t).OnTerminal(`exec qubicle run -- sh -c 'stty raw; echo a >f; echo ready; sleep 600'`)
	s.Prints("ready")
	s.Press("\x03\x1d\x1d\x1d")
	s.Exits(143)
	s.Prints("1 file changed")
}

func TestTheTerminalIsRestoredWhenTheGuestDies(t *testing.T) {
	t.Parallel()
	s := harness.NewWorld(t).OnTerminal(`exec qubicle run -- sh -c 'printf "\033[?1000hready"; sleep 600'`)
	s.Prints("ready")
	harness.Must(t, syscall.Kill(s.Descendant("serve qubicle.Run"), syscall.SIGKILL))
	s.Exits(125)
	s.Prints("the guest died")
	s.Prints("\x1b[?1000l")
	harness.Equal(t, s.IsCooked(), true)
}

func TestAGuestCannotControlTheTerminal(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	s := w.OnTerminal(`qubicle run -- bash -c "$1"; qubicle show; qubicle list; PAGER=cat qubicle diff; echo end`, `
		attack=$'\e]52;c;ZXZpbA==\a\e]0;title\a\e[21t\eP$q"p\e\\\x9b6n'
		echo "$attack"; echo "$attack" >&2; echo "$attack" >"./${attack//\//}"
		stty -echo -icanon; printf '\e[6n'; read -rd R answer; echo "told ${answer#??}"`)
	s.Exits(0)
	s.Prints("end")
	s.Prints("told 30;1")
	s.Prints("\x1b[32m+\x1b[7m\\x1b\x1b[27m]52")
	_, afterOurQueries, _ := strings.Cut(s.Stdout.String(), "\x1b[c")
	harness.Contains(t, afterOurQueries, "told")
	for _, forbidden := range []string{"\x1b[c", "\x1b]", "\x1bP", "\x1b[21t", "\x1b[6n", "\x9b", "\a"} {
		if strings.Contains(afterOurQueries, forbidden) {
			t.Errorf("%q reached the terminal: %s", forbidden, s)
		}
	}
}

func TestDiffIsPaged(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("qubicle run -- sh -c 'seq 100000 >f'")
	s := w.OnTerminal("exec qubicle diff")
	s.Prints("\x1b[32m+20")
	s.Press("q")
	s.Exits(0)
	harness.Equal(t, strings.Contains(s.Stdout.String(), "+100000"), false)
}

func TestALongStepShowsProgress(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("qubes/agent-dvm/rpc/qubicle.Run", "#!/bin/sh\nuntil test -e "+w.Path("go")+"; do sleep 0.1; done; exec qubicle-guest serve qubicle.Run\n")
	s := w.OnTerminal("chmod +x $QREXEC_TEST_DIR/agent-dvm/rpc/*; exec qubicle run --layer qubes -- true")
	s.Prints("waiting for the guest")
	w.Write("go", "")
	s.Exits(0)
}
