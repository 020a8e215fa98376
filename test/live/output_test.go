package live

import (
	"testing"

	"qubicle/test/harness"
)

func TestOutputIsExactAndKeepsItsStreamsApart(t *testing.T) {
	harness.EachLayer(t, func(_ *testing.T, w *harness.World) {
		w.Sh("head -c 3000000 /dev/urandom >data; qubicle run $L -- sh -c 'cat data; echo aside >&2' >/dev/null")
		w.Start("qubicle output | cmp - data").Exits(0, "aside\n")
	})
}

func TestOutputNeverBlocksAndIsBounded(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh("qubicle run -d -- sh -c 'echo first; head -c 60000000 /dev/zero; echo last'; qubicle wait")
	p := w.Start(`qubicle output | tr -d '\0'; test "$(du -sm $RUNS | cut -f1)" -le 18; test "$(qubicle output | wc -c)" -gt 8000000`)
	p.Exits(0, "earlier output is no longer stored")
	harness.Equal(t, p.Stdout.String(), "last\n")
}

func TestOutputIsFilteredOnATerminal(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Sh(`qubicle run -- printf '\033[31mred\033]52;c;ZXZpbA==\a\033[6n\033[?1000h\033[>1u\033[?1049h end' >/dev/null`)
	s := w.OnTerminal("qubicle output; echo over")
	s.Prints("over")
	harness.Contains(t, s.Stdout.String(), "\x1b[31mred\x1b[?1049h end\x1b[?1049l\x1b[0m")
}
