//go:build agents

package agents

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	uv "github.com/charmbracelet/ultraviolet"

	"qubicle/test/harness"
)

const (
	columns, rows = 100, 30
	// parts is how many pieces a recording is played in. The cuts fall anywhere, also inside a sequence.
	parts = 8
)

// player writes the next part of a recording to its terminal, and removes it, whenever
// it reads an @. The terminal's answers to the recorded queries have none.
const player = `stty raw -echo; printf '\e[H\e[2Jready\r\n'; for part in parts/*; do read -rd @; cat $part; rm $part; done; sleep 600`

// An agent's output is played straight into one terminal, and through a run into another.
// They must look alike after each part, and so must a third that attaches then.
func TestAgentsLookTheSameThroughQubicle(t *testing.T) {
	for name, line := range interactive {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := harness.NewWorld(t)
			w.Write("recording", record(t, w, line))
			w.Write("project/player", player)
			w.Sh("mkdir parts; split -da 1 -n $1 ../recording parts/", strconv.Itoa(parts))

			direct, attached := w.NewTmux(columns, rows), w.NewTmux(columns, rows)
			direct.Enter("bash player")
			attached.Enter("qubicle run --name player -- bash player")
			direct.Shows("ready")
			attached.Shows("ready")
			for part := range parts {
				direct.Do("send-keys", "@")
				attached.Do("send-keys", "@")
				w.Until("test ! -e parts/$1 && qubicle shell player -- test ! -e parts/$1", strconv.Itoa(part))
				checkAlike(t, direct, attached, fmt.Sprint("after part ", part))
				attached = w.NewTmux(columns, rows)
				attached.Enter("qubicle attach player")
				checkAlike(t, direct, attached, fmt.Sprint("on attaching after part ", part))
			}
		})
	}
}

// record returns all that an agent writes to its terminal in a short conversation.
func record(t *testing.T, w *harness.World, line string) string {
	seen := withAgents(w)
	m := w.NewTmux(columns, rows)
	m.Enter("clear; qubicle run --name agent -- " + line)
	m.Shows("All finished")
	ask(t, m, seen, "second prompt ✳ 漢字 é 👍", "first prompt")
	w.Sh("qubicle stop agent")
	return w.Sh("qubicle output agent")
}

func checkAlike(t *testing.T, direct, attached *harness.Tmux, when string) {
	t.Helper()
	want, got := looks{direct}, looks{attached}
	harness.Eventually(t, func() bool { return got.String() == want.String() }, "the same screen %s:\n%s\nwithout Qubicle:\n%s", when, got, want)
}

// looks describes a terminal's text, colours, cursor and modes.
type looks struct{ *harness.Tmux }

func (l looks) String() string {
	screen := uv.NewScreenBuffer(columns, rows)
	uv.NewStyledString(l.Do("capture-pane", "-peN")).Draw(screen, screen.Bounds())
	var out strings.Builder
	for _, line := range screen.Lines {
		fmt.Fprintf(&out, "%q\n", line.Render())
	}
	return out.String() + l.Do("display", "-p", "cursor #{cursor_x},#{cursor_y} visible #{cursor_flag} alternate #{alternate_on} "+
		"region #{scroll_region_upper}-#{scroll_region_lower} wrap #{wrap_flag} keys #{keypad_cursor_flag} "+
		"mouse #{mouse_standard_flag}#{mouse_button_flag}#{mouse_all_flag}#{mouse_sgr_flag}")
}
