package live

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"qubicle/test/harness"
)

// fullScreen draws once and never again, so only the guest's model can redraw it.
const fullScreen = `stty raw -echo; printf '\033[?1049h\033[?2004h\033[H\033[1;32mtitle\033[m\033[5;10H✓ body\033]52;c;ZXZpbA==\a'
	while key=$(dd bs=1 count=1 2>/dev/null) && test "$key" != q; do printf '\033[8;1Hkey %s, size %s' "$key" "$(stty size)"; done; exit 6`

func TestAttachRedrawsAtTheNewSize(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		w.Write("project/agent", fullScreen)
		first := w.NewTmux(120, 40)
		first.Enter("qubicle run $L --name r -- sh agent; echo status $?")
		first.Shows("✓ body")
		first.Do("send-keys", "C-]", "d")
		first.Shows("detached from run r")
		first.Shows("status 0")
		harness.Equal(t, first.Do("display", "-p", "#{alternate_on}"), "0\n")
		first.Close()

		second := w.NewTmux(60, 12)
		second.Enter("qubicle attach; echo status $?")
		second.Shows("\n         ✓ body")
		harness.Contains(t, second.Do("capture-pane", "-pe"), "\x1b[1m\x1b[32mtitle")
		second.Do("send-keys", "x")
		second.Shows("key x, size 12 60")
		harness.Equal(t, second.Do("list-buffers"), "") // which is where tmux keeps the clipboard

		third := w.NewTmux(80, 24)
		third.Enter("qubicle attach r; echo status $?")
		third.Shows("key x, size 12 60")
		second.Shows("the run was attached in another terminal")
		third.Do("send-keys", "q")
		third.Shows("status 6")
	})
}

func TestAttachShowsEachLineOnce(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.OnTerminal(`qubicle run -d -- sh -c 'i=0; until test -e /tmp/stop; do echo line $((i+=1)); sleep 0.01; done; echo last; sleep 600'`).Exits(0)
	w.Until("qubicle output | grep -q 'line 40'")
	m := w.NewTmux(80, 24)
	m.Enter("qubicle attach")
	m.Shows("line ")
	w.Sh("sleep 0.5; qubicle shell -- touch /tmp/stop")
	m.Shows("last")
	lines := regexp.MustCompile(`line (\d+)`).FindAllStringSubmatch(m.Do("capture-pane", "-p", "-S", "-"), -1)
	first, _ := strconv.Atoi(lines[0][1])
	for i, line := range lines {
		harness.Equal(t, line[1], strconv.Itoa(first+i))
	}
}

func TestTheDetachKeysInEveryEncoding(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ enable, keys, reset string }{
		"plain":           {"", "\x1dd", ""},
		"kitty":           {"\x1b[>1u", "\x1b[93;5ud", "\x1b[<u"},
		"kitty, all keys": {"\x1b[>31u", "\x1b[57442;5u\x1b[93;5u\x1b[93;5:3u\x1b[57442;1:3u\x1b[100;;100u", "\x1b[<u"},
		"modifyOtherKeys": {"\x1b[>4;2m", "\x1b[27;5;93~d", "\x1b[>4m"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			for _, command := range []string{`run -- sh -c 'stty raw -echo; printf "%sready" "$0"; exec cat >/tmp/keys' "$1"`, "attach"} {
				s := w.OnTerminal("exec qubicle "+command, c.enable)
				s.Prints("ready")
				s.Prints(c.enable)
				s.Press("\x1b[13;2u" + c.keys) // Shift+Enter comes first
				s.Exits(0)
				s.Prints(c.reset + "\r\n")
				s.Prints("qubicle: detached from run")
				harness.Equal(t, s.IsCooked(), true)
			}
			w.Until(`test "$(qubicle shell -- cat /tmp/keys | sed 's/.\[57442;5u//g')" = "$1$1"`, "\x1b[13;2u")
		})
	}
}

func TestAnAgentThatSuspendsItselfGoesOn(t *testing.T) {
	harness.EachLayer(t, func(_ *testing.T, w *harness.World) {
		s := w.OnTerminal(`exec qubicle run $L -- bash -c "$1"`,
			`trap 'continued=yes' CONT; kill -TSTP 0; until test "$continued"; do sleep 0.1; done; echo continued; read -r line; echo "got $line"`)
		s.Prints("continued")
		s.Press("\x1a")
		s.Press("more\r")
		s.Prints("got more")
		s.Exits(0)
	})
}

func TestTheGuestAnswersWithTheTerminalsColours(t *testing.T) {
	harness.EachLayer(t, func(t *testing.T, w *harness.World) {
		s := w.OnTerminal(`exec qubicle run $L -- bash -c "$1"`, `stty raw -echo
			printf '\e]11;?\a\e[?u\e[c'; read -rd c answers; echo "told ${answers//[$'\e\a']/}"; read -rn 5 typed; echo "typed $typed"`)
		s.Prints("\x1b]11;?")
		s.Press("ah\x1b]11;rgb:ffff/eeee/dddd\x1b\\\x1b[7;1R\x1b[?0u\x1b[?62c")
		s.Prints("]11;rgb:ffff/eeee/dddd[?0u[?")
		s.Prints("told ah")
		s.Press("12345")
		s.Exits(0)
		harness.Equal(t, strings.Count(s.Stdout.String(), "\x1b]11;?"), 1) // the agent's own question stayed in the guest
	})
}

func TestApplyDoesNotGoBeyondTheDiffThatAPersonRead(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	startIdle(w)
	w.Sh("qubicle shell -- touch read")
	w.OnTerminal("qubicle diff --no-pager").Exits(0)
	w.Start("qubicle shell -- touch unread; qubicle apply").Exits(126, "has changed since you read its diff", "qubicle apply r@1")
	w.HasOnly(".git f g")
	w.Start("qubicle stop; qubicle apply").Exits(126, "has changed since you read its diff", "qubicle apply r@1")
	w.Sh("qubicle apply r@1")
	w.HasOnly(".git f g read")
}
