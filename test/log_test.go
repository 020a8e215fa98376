package test

import (
	"fmt"
	"strings"
	"testing"
)

func TestLogReportsIncompleteRecords(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	record := func(event string) string { return fmt.Sprintf(`{"time":"now","event":%q}`, event) }
	const log, cut = "home/.local/state/qubicle/audit.log", `{"time":"now","ev`
	for _, program := range []string{"qubicle", "qubicle-vault", "qubicle-dom0"} {
		w.write(log, strings.Join([]string{record("one"), cut + record("two"), cut, record("three") + `{"ti`, record("four"), cut}, "\n"))
		warnings := ""
		for _, line := range []int{2, 3, 4, 6} {
			warnings += fmt.Sprintf("%s: %s:%d: skipped an incomplete record; check whether the disk was full\n", program, w.path(log), line)
		}
		for arguments, want := range map[string]string{
			"log":        "now one\nnow two\nnow three\nnow four\n",
			"log --json": record("one") + "\n" + record("two") + "\n" + record("three") + "\n" + record("four") + "\n",
		} {
			p := w.start(program + " " + arguments)
			p.exits(0)
			equal(t, p.stderr.String(), warnings)
			equal(t, p.stdout.String(), want)
		}
		w.write(log, record("one")+"\n")
		equal(t, w.sh(program+" log 2>&1"), "now one\n")
	}
}
