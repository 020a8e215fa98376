package run

import (
	"fmt"
	"strings"
	"testing"

	"qubicle/test/harness"
)

func TestLogReportsIncompleteRecords(t *testing.T) {
	t.Parallel()
	w := harness.NewWorld(t)
	record := func(event string) string { return fmt.Sprintf(`{"time":"now","event":%q}`, event) }
	const log, cut = "home/.local/state/qubicle/audit.log", `{"time":"now","ev`
	for _, program := range []string{"qubicle", "qubicle-gateway", "qubicle-vault", "qubicle-dom0"} {
		w.Write(log, strings.Join([]string{record("one"), cut + record("two"), cut, record("three") + `{"ti`, record("four"), cut}, "\n"))
		warnings := ""
		for _, line := range []int{2, 3, 4, 6} {
			warnings += fmt.Sprintf("%s: %s:%d: skipped an incomplete record; check whether the disk was full\n", program, w.Path(log), line)
		}
		for arguments, want := range map[string]string{
			"log":        "now one\nnow two\nnow three\nnow four\n",
			"log --json": record("one") + "\n" + record("two") + "\n" + record("three") + "\n" + record("four") + "\n",
		} {
			p := w.Start(program + " " + arguments)
			p.Exits(0)
			harness.Equal(t, p.Stderr.String(), warnings)
			harness.Equal(t, p.Stdout.String(), want)
		}
		w.Write(log, record("one")+"\n")
		harness.Equal(t, w.Sh(program+" log 2>&1"), "now one\n")
	}
}
