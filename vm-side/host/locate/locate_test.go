package locate

import (
	"errors"
	"os"
	"slices"
	"testing"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/store"
)

func TestFinder(t *testing.T) {
	dir, ctx := gittest.Isolate(t), t.Context()
	t.Setenv("TMPDIR", t.TempDir())
	gittest.Shell(t, dir, "git init -q here; git init -q other; mkdir here/below")
	f := Finder{Dir: dir + "/here/below", Say: t.Errorf}
	_, err := f.Run(ctx, nil, nil)
	gittest.WantError(t, err, "here has no runs")

	start := func(project string) *store.Live {
		run, err := store.Create(store.Record{Project: exact.String(dir + "/" + project)})
		gittest.Must(t, err)
		gittest.Must(t, run.Save())
		return run
	}
	live, ended, other := start("here"), start("here"), start("other")
	gittest.Must(t, errors.Join(ended.Finish(store.Finished, 0), other.Finish(store.Finished, 0)))
	check := func(what string, got []*store.Run, err error, want ...*store.Live) {
		t.Helper()
		if err != nil || !slices.EqualFunc(got, want, func(a *store.Run, b *store.Live) bool { return a.ID == b.ID }) {
			t.Errorf("%s: got the wrong runs: %v, %v", what, got, err)
		}
	}
	latest, err := f.Run(ctx, nil, nil)
	check("the latest", []*store.Run{latest}, err, ended)
	runs, err := f.LiveRuns(ctx, nil)
	check("the latest live one", runs, err, live)
	runs, err = f.OldRuns(ctx, 0, false)
	check("the old ones here", runs, err, ended)
	runs, err = f.OldRuns(ctx, 0, true)
	check("the old ones everywhere", runs, err, other, ended)
	runs, err = f.OldRuns(ctx, 24*time.Hour, true)
	check("those of yesterday", runs, err)
	runs, err = f.RunsToDrop(ctx, []string{ended.ID, ended.ID})
	check("one that is named twice", runs, err, ended)
	_, err = f.RunsToDrop(ctx, []string{ended.ID, live.ID})
	gittest.WantError(t, err, "is still running")
	gittest.Must(t, live.Finish(store.Finished, 0))

	f.Dir = os.Getenv("HOME")
	_, err = f.ProjectFor(ctx, "")
	gittest.WantError(t, err, "home")
	_, err = f.ProjectFor(ctx, runproto.NoAccess)
	gittest.Must(t, err)
}
