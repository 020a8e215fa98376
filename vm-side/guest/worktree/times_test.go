package worktree

import (
	"maps"
	"os"
	"strings"
	"testing"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
)

func TestOnlyTheTimesThatDifferAreSet(t *testing.T) {
	for _, c := range []struct {
		was, is string
		changed []string
		want    times
	}{
		{"1 a,2 b,3 c,", "1 a,12 b,3 c,", nil, times{"b": 12}},
		{"1 a,12 b,3 c,", "1 a,2 b,3 c,", []string{"b"}, times{"b": 2}},
		{"1 a,3 c,", "1 a,2 b,3 c,", []string{"b", "c"}, times{"b": 2, "c": 3}},
		{"1 a,2 b,", "2 b,1 a,", nil, times{}},
	} {
		dirs := []string{t.TempDir(), t.TempDir()}
		for i, records := range []string{c.was, c.is} {
			gittest.Must(t, os.WriteFile(dirs[i]+"/"+runproto.TimesName, []byte(strings.ReplaceAll(records, ",", "\x00")), 0o600))
		}
		if got := changedTimes(dirs[0], dirs[1], c.changed); !maps.Equal(got, c.want) {
			t.Errorf("%+v gives %v", c, got)
		}
	}
}
