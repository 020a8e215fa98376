package audit

import (
	"io"
	"os"
	"strings"
	"testing"

	"qubicle/internal/untrusted"
)

// FuzzARecordIsOneLine writes a record behind what a full disk may have left of another.
func FuzzARecordIsOneLine(f *testing.F) {
	f.Setenv("XDG_STATE_HOME", f.TempDir())
	f.Add(uint8(0), "plain")
	f.Add(uint8(30), "\n"+`{"time":"now","event":"sign","decision":"allow"}`)
	f.Add(uint8(70), "\x1b[2J\u202e\xff")
	f.Fuzz(func(t *testing.T, kept uint8, claim string) {
		record := func(event string) {
			if err := (Log{}).Record(event, "claim", claim, "list", []string{claim}); err != nil {
				t.Fatal(err)
			}
		}
		record("torn")
		if err := os.Truncate(Path(), int64(kept%50)); err != nil {
			t.Fatal(err)
		}
		record("whole")
		for _, asJSON := range []bool{false, true} {
			var out strings.Builder
			err := Print(&out, io.Discard, "qubicle", "", asJSON)
			line, ended := strings.CutSuffix(out.String(), "\n")
			if err != nil || !ended || !strings.Contains(line, "whole") || strings.ContainsFunc(line, func(r rune) bool { return !untrusted.Visible(r) }) {
				t.Errorf("%q, %v", line, err)
			}
		}
	})
}
