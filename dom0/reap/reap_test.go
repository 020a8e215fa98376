package reap

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// fakeQubesd has one agent's disposable, which started at second 1000, and one other disposable.
const fakeQubesd = `#!/bin/sh
printf '0\0'
case "$*" in
*GetSystemInfo*) echo '{"domains": {"dom0": {"type": "AdminVM"},
	"disp1": {"type": "DispVM", "tags": ["qubicle-agent"], "power_state": "Running"},
	"disp2": {"type": "DispVM", "tags": [], "power_state": "Running"}}}' ;;
*is_preload) printf 'default=False type=bool False' ;;
*start_time) printf 'default=False type=str 1000.5' ;;
*template) printf 'default=False type=vm dvm' ;;
*qubicle-max-life) printf %s "$MAX_LIFE" ;;
*Kill*) echo "$*" >>"$KILLS" ;;
esac
`

func TestRun(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "qubesd-query"), []byte(fakeQubesd), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for _, c := range []struct {
		maxLife string
		age     int64
		dry     bool
		want    []Overdue
		kills   int
		err     string
	}{
		{maxLife: "60", age: 60},
		{maxLife: "60", age: 61, want: []Overdue{{"disp1", 61, 60}}, kills: 1},
		{maxLife: "60", age: 61, dry: true, want: []Overdue{{"disp1", 61, 60}}},
		{maxLife: "", age: 28800},
		{maxLife: "1h", age: 28801, want: []Overdue{{"disp1", 28801, 28800}}, kills: 1, err: `is "1h", so the default applies`},
	} {
		log := filepath.Join(t.TempDir(), "kills")
		t.Setenv("KILLS", log)
		t.Setenv("MAX_LIFE", c.maxLife)
		got, err := Run(time.Unix(1000+c.age, 0), c.dry)
		kills, _ := os.ReadFile(log) // absent if nothing was killed
		if !slices.Equal(got, c.want) || strings.Count(string(kills), "admin.vm.Kill") != c.kills ||
			(err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) {
			t.Errorf("%+v: got %v, %v, and the kills %q", c, got, err, kills)
		}
	}
}
