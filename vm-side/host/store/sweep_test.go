package store

import (
	"errors"
	"os"
	"testing"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
)

func create(t *testing.T, record Record) *Live {
	t.Helper()
	record.Project = "/project"
	run, err := Create(record)
	gittest.Must(t, err)
	gittest.Must(t, errors.Join(run.Save(), os.Mkdir(run.Scratch(), 0o700)))
	return run
}

func TestOnlySweepRemovesWhatAKilledHolderHasLeft(t *testing.T) {
	gittest.Isolate(t)
	running, lost, session := create(t, Record{}), create(t, Record{}), create(t, Record{Session: true})
	gittest.Must(t, errors.Join(lost.lock.Close(), session.lock.Close()))
	gittest.Shell(t, root(), "mkdir stray young old.dropped; touch -d yesterday stray old.dropped")
	list := func() string { return gittest.Shell(t, xdg.State(), "find . | LC_ALL=C sort") }
	before := list()
	found, _, err := List("")
	gittest.Must(t, err)
	Interrupted()
	if len(found) != 2 || list() != before {
		t.Fatalf("reading found %d runs, and left:\n%s", len(found), list())
	}
	Sweep()
	for path, stays := range map[string]bool{
		running.Scratch(): true, lost.dir + "/run.json": true, root() + "/young": true,
		lost.Scratch(): false, session.dir: false, root() + "/stray": false, root() + "/old.dropped": false,
	} {
		if fsutil.Exists(path) != stays {
			t.Errorf("%s should stay: %v", path, stays)
		}
	}
}

func TestAHolderAndAnApplyKeepEachOthersFields(t *testing.T) {
	gittest.Isolate(t)
	holder := create(t, Record{})
	applying, err := Find(holder.ID)
	gittest.Must(t, err)
	holder.Problem, applying.Rounds = "the holder's", []Round{{Run: holder.ID, Branch: "apply's"}}
	gittest.Must(t, errors.Join(holder.Save(), applying.SaveLedger(), holder.Finish(Finished, 0), applying.Reload()))
	for _, run := range []*Run{holder.Run, applying} {
		if run.Problem != "the holder's" || run.LastRound() == nil || run.LastRound().Branch != "apply's" {
			t.Errorf("got %+v", run.Record)
		}
	}
}

func TestAnEarlierFormatGetsItsOwnLedger(t *testing.T) {
	gittest.Isolate(t)
	dir, tree := root()+"/12345678", git.SHA1.EmptyTree()
	gittest.Must(t, os.MkdirAll(dir, 0o700))
	gittest.Must(t, os.WriteFile(dir+"/run.json", []byte(`{"format": 2, "id": "12345678", "project": "/p", "started": "2026-01-01T00:00:00Z",
		"sent": {"object_format": "sha1", "tree": "`+tree+`"}, "result": {"tree": "`+tree+`", "store": "result-1"},
		"state": "finished", "walls": {"landlock": 6}, "applied": {"branch": "b"}, "pending": {"before": "x"}}`), 0o600))
	run, err := Find("1234")
	gittest.Must(t, err)
	run.Pending = nil
	gittest.Must(t, errors.Join(run.SaveLedger(), run.Reload()))
	if run.Format != Format || run.Isolation.Landlock != 6 || run.LastRound().Branch != "b" || run.Pending != nil {
		t.Errorf("got %+v", run.Record)
	}
}
