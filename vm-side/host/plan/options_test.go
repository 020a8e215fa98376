package plan

import (
	"fmt"
	"os"
	"testing"
	"time"

	"qubicle/internal/exact"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

func TestARunKeepsWhatRestrictedTheOneThatItContinues(t *testing.T) {
	proj := project.Project{Root: gittest.Isolate(t), Subfolder: "."}
	gittest.Shell(t, os.Getenv("HOME"), `mkdir -p .config/qubicle; printf '[profile.strict]\nkeep = ["~/a/b", "~/a"]\n' >.config/qubicle/config.toml`)
	earlier, err := store.Create(store.Record{
		Project: exact.String(proj.Root), Profile: "strict", Layer: "container", Image: "tiny", Timeout: time.Hour, Clean: true, Subfolder: "sub", Keep: []string{"z"},
	})
	gittest.Must(t, err)
	gittest.Must(t, earlier.Finish(store.Finished, 0))
	describe := func(o Options) string {
		o.From, o.Argv = earlier.ID, []string{"true"}
		choice, err := Choose(proj, o)
		gittest.Must(t, err)
		run, err := Describe(choice, func(string, ...any) {})
		gittest.Must(t, err)
		r := run.Record
		return fmt.Sprintf("%s %s %q %s %s %v %d", r.Profile, r.Layer, r.Image, run.Settings.Timeout, r.Subfolder, r.Keep, len(run.Settings.Borrow))
	}
	for want, options := range map[string]Options{
		`strict container "tiny" 1h . [a] 0`:     {},
		`strict container "tiny" 1h sub [a z] 0`: {Resume: true},
		`default sandbox "" 1m . [] 0`:           {Timeout: time.Minute, Selection: backend.Selection{Profile: "default", Layer: backend.Sandbox}},
	} {
		if got := describe(options); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	_, err = Choose(project.Project{Root: "/other"}, Options{From: earlier.ID})
	gittest.WantError(t, err, "belongs to another project")
	_, err = Choose(proj, Options{Allow: []string{"example.com"}, Selection: backend.Selection{Layer: backend.Qubes}})
	gittest.WantError(t, err, "--allow cannot widen the network on Qubes OS")
}
