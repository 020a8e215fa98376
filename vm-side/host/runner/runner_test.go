package runner

import (
	"bytes"
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"qubicle/internal/failure"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/runproto"
	"qubicle/test/fakeguest"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// inMemory is a layer of the tests' own, which is all that the runner needs to know of one.
type inMemory struct{ net.Conn }

func (inMemory) Connect(context.Context, time.Duration) (runproto.Isolation, error) {
	return runproto.Isolation{Boundary: "a pipe"}, nil
}

func (g inMemory) End(bool)     { g.Close() }
func (inMemory) Explain() error { return errors.New("it has crashed") }
func (inMemory) Stderr() string { return "" }

// provision starts a run of a small project, whose guest plays script once it has the bundle.
func provision(t *testing.T, script func(*fakeguest.Guest)) (*Run, *store.Live) {
	t.Helper()
	dir := gittest.Isolate(t)
	gittest.Shell(t, dir, "git init -q; echo one >file; git add .; git commit -qm first")
	proj, err := project.At(t.Context(), dir)
	gittest.Must(t, err)
	choice, err := plan.Choose(proj, plan.Options{Argv: []string{"true"}, Selection: backend.Selection{Layer: backend.Sandbox}})
	gittest.Must(t, err)
	console := &fakeguest.Console{}
	p, err := plan.Describe(choice, console.Say)
	gittest.Must(t, err)
	p.Placement.CallerServes = false
	p.Placement.Start = func(context.Context, backend.Site) (backend.Guest, error) {
		return inMemory{fakeguest.Start(func(g *fakeguest.Guest) {
			_, _ = io.Copy(io.Discard, g.Bundle)
			g.Event(runproto.Event{Kind: runproto.EventStarted, Isolation: runproto.Isolation{Landlock: 6, Boundary: "a lie"}})
			script(g)
		})}, nil
	}
	stored, err := store.Create(p.Record)
	gittest.Must(t, err)
	run, err := Provision(t.Context(), p, stored, Frontend{Console: console})
	gittest.Must(t, err)
	t.Cleanup(run.Close)
	return run, stored
}

// unchanged is the work of a guest that has changed nothing: a header and an empty pack.
func unchanged(g *fakeguest.Guest) []byte {
	var work bytes.Buffer
	_ = frame.Write(&work, runproto.Work{Tree: g.Manifest.Tree})
	pack := []byte("PACK\x00\x00\x00\x02\x00\x00\x00\x00")
	sum := sha1.Sum(pack) //nolint:gosec // git's own checksum
	return slices.Concat(work.Bytes(), pack, sum[:])
}

func never() bool { return false }

func TestARunIsStoredWithItsStatusAndItsIsolation(t *testing.T) {
	run, stored := provision(t, func(g *fakeguest.Guest) {
		g.Event(runproto.Event{Kind: runproto.EventExited, Status: 3, Denied: []string{"Example.COM:443", "no host"}})
		g.Open(runproto.StreamResult, unchanged(g))
	})
	kept, ended := run.Wait(never)
	found, err := store.Find(stored.ID)
	gittest.Must(t, err)
	got := fmt.Sprint(kept, failure.Status(ended, 0), " ", found.State, " ", *found.ExitCode, found.Isolation, found.Denied, found.Result.Tree == found.Sent.Tree)
	if want := "true 3 finished 3 {6   a pipe} [example.com:443] true"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	gittest.WantError(t, run.Snapshot(), "the run has ended")
}

func TestARunWithNoWorkIsKeptOnlyOnRequest(t *testing.T) {
	for _, keep := range []bool{false, true} {
		run, stored := provision(t, func(g *fakeguest.Guest) { g.Link.Close() })
		kept, ended := run.Wait(func() bool { return keep })
		gittest.WantError(t, ended, "the guest died: it has crashed")
		if found, err := store.Find(stored.ID); kept != keep || (err == nil) != keep || keep && found.State != store.Lost {
			t.Errorf("keep is %v: kept is %v, and the run is %+v, %v", keep, kept, found, err)
		}
	}
}

func TestAGuestThatDiesLeavesItsLastCheckpoint(t *testing.T) {
	snapshotted := make(chan error)
	run, stored := provision(t, func(g *fakeguest.Guest) {
		stream, _ := g.Link.AcceptStream()
		_ = frame.Write(stream, runproto.Reply{})
		_, _ = stream.Write(unchanged(g))
		_ = stream.CloseWrite()
		if err := <-snapshotted; err != nil {
			t.Error(err)
		}
		g.Link.Close()
	})
	go func() { snapshotted <- run.Snapshot() }()
	kept, ended := run.Wait(never)
	gittest.WantError(t, ended, "the guest died")
	if !kept || stored.State != store.Lost || !stored.Result.Checkpoint {
		t.Errorf("kept is %v, and the run is %+v", kept, stored.Record)
	}
}

func TestAResultOfAnotherTreeIsRefused(t *testing.T) {
	run, _ := provision(t, func(g *fakeguest.Guest) {
		g.Manifest.Tree = strings.Repeat("1", 40)
		g.Open(runproto.StreamResult, unchanged(g))
	})
	_, ended := run.Wait(never)
	gittest.WantError(t, ended, "the result was refused")
}
