package many

import (
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestAGroupWaitsForMemory(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("qubes/room", "one two")
	p := w.Start("qubicle run --layer qubes -d --name try --count 3 -- sleep 600")
	harness.Eventually(t, func() bool { return strings.Contains(p.Stderr.String(), "probably for lack of memory") }, "a word about memory from %s", p)
	w.Until("test $(qubicle list | grep -c running) = 2")
	w.Sh("qubicle stop try-1")
	p.Exits(0, "started 3 of 3 runs")
	w.Sh("qubicle stop try")
}

func TestAGroupLeavesMemoryForItsChecks(t *testing.T) {
	t.Parallel()
	for _, flags := range []string{"", "--rounds 2"} {
		w := harness.NewWorld(t)
		w.Write("qubes/room", "one two three")
		w.Sh("git init -q; qubicle run --layer qubes -d --name try --count 4 --check 'sleep 1' " + flags + " -- sh -c 'sleep 3; date +%N >x'; qubicle wait try")
		harness.Equal(t, strings.Count(w.Sh("qubicle list try"), "passed"), 4)
	}
}

func TestALiveRunNamesItsQube(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	w.Write("qubesdb/qubesdb-read", "#!/bin/sh\ntest \"$1\" = /name && cat "+w.Path("qubesdb/name")+"\n")
	w.Write("qubes/agent-dvm/env", "PATH="+w.Path("qubesdb")+":"+w.Sh("chmod +x ../qubesdb/*; echo $PATH"))
	for _, name := range []string{"disp42", "forged\x1b[2J"} {
		w.Write("qubesdb/name", name)
		w.Sh("qubicle run --layer qubes -d -- sleep 600")
	}
	w.Until("qubicle list | grep disp42")
	openUI(w, "").Shows("disp42 sleep")
	harness.Equal(t, strings.Contains(w.Sh("qubicle list --json; qubicle stop; qubicle stop"), "forged"), false)
}
