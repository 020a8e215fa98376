// Package group starts the runs of one --count.
package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

const (
	// MaxCount is the size of the largest group.
	MaxCount = 999
	maxInput = 64 << 20
)

type group struct {
	spec    live.Spec
	console call.Console
	// input is the file that each run gets as its stdin, if any.
	input string
	// parallel is how many may start at a time.
	parallel int
	// queue is set if a run may have to wait for memory.
	queue   *queue
	profile config.Profile
}

// Start starts count detached runs of one snapshot, as the group that spec names. Each gets all of
// stdin, which may be nil. It returns the IDs of those that have started, even with an error.
func Start(ctx context.Context, proj project.Project, spec live.Spec, count int, stdin io.Reader, console call.Console) ([]string, error) {
	spec.Member.Group = store.Group{Name: spec.Name, Started: time.Now()}
	g := group{spec: spec, console: console}
	if err := cmp.Or(store.CheckName(spec.Name), store.CheckName(g.member(count).Name)); err != nil {
		return nil, err
	}
	// A run that is never saved is a folder beside the others, which is swept even if we are killed.
	folder, err := store.Create(store.Record{})
	if err != nil {
		return nil, err
	}
	defer func() { _ = folder.Drop() }()
	if err := g.prepare(ctx, proj, folder.Scratch(), stdin); err != nil {
		return nil, err
	}
	// The first run starts alone. It shows the messages and mistakes that all would have, and stores a setup for the rest.
	ids := make([]string, count)
	ids[0], err = g.start(ctx, 1, func(event live.Event) { event.Show(console) })
	if err != nil {
		return nil, err
	}
	if g.queue != nil && spec.Rounds > 1 && count > 1 {
		g.queue.reserve(ctx, g.profile)
	}
	defer g.queue.release()
	failed := g.startRest(ctx, ids)
	return slices.DeleteFunc(ids, func(id string) bool { return id == "" }), cmp.Or(context.Cause(ctx), failed)
}

// prepare makes all that the runs share.
func (g *group) prepare(ctx context.Context, proj project.Project, dir string, stdin io.Reader) error {
	choice, err := plan.Choose(proj, g.spec.Options)
	if err != nil {
		return err
	}
	layer := backend.Choose(choice.Settings)
	g.parallel = layer.Parallel
	if layer.OtherQubes {
		g.queue, g.profile = &queue{hasChecks: len(choice.Check)+len(choice.Settings.Check) > 0}, choice.Settings
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if stdin != nil {
		g.input = filepath.Join(dir, "stdin")
		if err := g.saveInput(ctx, stdin); err != nil {
			return err
		}
	}
	if from := choice.Earlier; from != nil && from.Result != nil && from.State == store.Running { // so that a later checkpoint does not take its place
		g.spec.From = fmt.Sprintf("%s@%d", from.ID, from.Result.Number)
	} else if from == nil && g.spec.Workspace != runproto.NoAccess {
		g.spec.Member.Snapshot, err = runner.PackSnapshot(ctx, choice, dir, g.console)
	}
	return err
}

func (g *group) saveInput(ctx context.Context, stdin io.Reader) error {
	defer terminal.StartMeter(g.console.Progress, "reading stdin to its end, to give it to each run", 0).Stop()
	f, err := os.Create(g.input)
	if err != nil {
		return err
	}
	defer f.Close()
	copied := make(chan error, 1)
	go func() {
		n, err := io.Copy(f, io.LimitReader(stdin, maxInput+1))
		if n > maxInput {
			err = failure.Hint(fmt.Errorf("stdin is larger than %s", config.Size(maxInput)), "put it into a file of the project")
		}
		copied <- err
	}()
	select {
	case err := <-copied:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (g *group) member(index int) live.Spec {
	spec := g.spec
	spec.Name, spec.Member.Index = fmt.Sprintf("%s-%d", spec.Member.Group.Name, index), index
	return spec
}

// start returns the ID of a run whose command has started.
func (g *group) start(ctx context.Context, index int, observe func(live.Event)) (string, error) {
	var stdin io.Reader
	if g.input != "" {
		f, err := os.Open(g.input)
		if err != nil {
			return "", err
		}
		defer f.Close()
		stdin = f
	}
	holder, err := live.Start(g.member(index), stdin)
	if err != nil {
		return "", err
	}
	return holder.AwaitRunning(ctx, observe)
}

// startRest fills in ids. It reports each kind of failure once, and goes on.
func (g *group) startRest(ctx context.Context, ids []string) (failed error) {
	var starting errgroup.Group
	var mu sync.Mutex
	done, said := 1, map[string]bool{}
	starting.SetLimit(g.parallel)
	for i := 1; i < len(ids) && ctx.Err() == nil; i++ {
		starting.Go(func() error {
			id, err := g.startInTurn(ctx, i+1)
			mu.Lock()
			defer mu.Unlock()
			ids[i], done = id, done+1
			g.console.Progress(fmt.Sprintf("starting runs: %d of %d", done, len(ids)))
			if err != nil && ctx.Err() == nil && !said[err.Error()] {
				said[err.Error()], failed = true, failure.WithStatus(failure.Internal, nil)
				g.console.Say("%s did not start: %v", g.member(i+1).Name, err)
			}
			return nil
		})
	}
	_ = starting.Wait() // none of them fails
	g.console.Progress("")
	return failed
}

// startQuietly prints nothing. An error with no text of its own gets the run's last messages.
func (g *group) startQuietly(ctx context.Context, index int) (string, error) {
	var notices []string
	id, err := g.start(ctx, index, func(event live.Event) {
		if event.Kind == live.EventNotice {
			notices = append(notices[max(0, len(notices)-1):], string(event.Data))
		}
	})
	if err != nil && err.Error() == "" {
		err = failure.WithStatus(failure.Status(err, failure.Internal), errors.New(strings.Join(notices, "\n")))
	}
	return id, err
}
