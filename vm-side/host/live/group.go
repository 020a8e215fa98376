package live

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

const (
	// MaxCount is the size of the largest group.
	MaxCount = 999
	// This many runs start at a time. A pod's start is mostly waiting, and any other is work for this machine.
	startingHere, startingRemotely = 4, 16
	maxGroupInput                  = 64 << 20
)

// group starts the runs of one --count.
type group struct {
	spec Spec
	// input is the file that each run gets as its stdin, if any.
	input string
	// starting is how many may start at a time.
	starting int
}

// StartGroup starts count detached runs of one snapshot, and prints their IDs.
func StartGroup(proj project.Project, spec Spec, count int) error {
	spec.Member.Group = store.Group{Name: cmp.Or(spec.Name, "group-"+strings.ToLower(rand.Text()[:4])), Started: time.Now()}
	spec.Terminal = terminal.ForDetached()
	g := group{spec: spec, starting: startingHere}
	if err := cmp.Or(store.CheckName(spec.Member.Group.Name), store.CheckName(g.member(count).Name)); err != nil {
		return err
	}
	// A run that is never saved is a folder beside the others, which is removed even if we are killed.
	folder, err := store.Create(store.Record{})
	if err != nil {
		return err
	}
	defer func() { _ = folder.Drop() }()
	signals, console := terminal.CatchSignals(), terminal.Open()
	ctx, release := terminal.UntilSignal(signals)
	err = g.prepare(ctx, proj, folder.Scratch(), console)
	release()
	if err != nil {
		return err
	}

	// The first run starts alone. It shows the messages and mistakes that all would have, and stores a setup for the rest.
	ids := make([]string, count)
	ids[0], err = g.start(1, func(spec Spec, stdin io.Reader) error { return follow(spec, stdin, console, signals) })
	if err != nil {
		return err
	}
	ctx, release = terminal.UntilSignal(signals)
	defer release()
	failed := g.startRest(ctx, ids, terminal.Open())
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == "" })
	fmt.Println(strings.Join(ids, "\n"))
	terminal.Say("started %d of %d runs as the group %s; qubicle list %[3]s compares them, and wait, stop and drop take that name", len(ids), count, spec.Member.Group.Name)
	return cmp.Or(context.Cause(ctx), failed)
}

// prepare makes all that the runs share.
func (g *group) prepare(ctx context.Context, proj project.Project, dir string, console *terminal.Console) (err error) {
	r := runner.Runner{Project: proj, Clean: g.spec.Clean, Console: console}
	if g.spec.From != "" {
		r.From, err = store.Find(g.spec.From)
	}
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := r.Configure(g.spec.Choices); err != nil {
		return err
	}
	if backend.Choose(r.Profile).Remote {
		g.starting = startingRemotely
	}
	if terminal.HasInput() {
		g.input = filepath.Join(dir, "stdin")
		if err := saveInput(ctx, g.input, console); err != nil {
			return err
		}
	}
	if from := r.From; from != nil && from.Result != nil && from.State == store.Running { // so that a later checkpoint does not take its place
		g.spec.From = fmt.Sprintf("%s@%d", from.ID, from.Result.Number)
	} else if from == nil && g.spec.Workspace != runproto.NoAccess {
		defer terminal.StartMeter(console.Progress, "reading the project", 0).Stop()
		g.spec.Member.Snapshot, err = r.PackSnapshot(ctx, dir)
	}
	return err
}

func saveInput(ctx context.Context, path string, console *terminal.Console) error {
	defer terminal.StartMeter(console.Progress, "reading stdin to its end, to give it to each run", 0).Stop()
	f, err := os.Create(path)
	if err != nil {
		return err
	}
	defer f.Close()
	copied := make(chan error, 1)
	go func() {
		n, err := io.Copy(f, io.LimitReader(os.Stdin, maxGroupInput+1))
		if n > maxGroupInput {
			err = failure.Hint(fmt.Errorf("stdin is larger than %s", config.Size(maxGroupInput)), "put it into a file of the project")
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

func (g *group) member(index int) Spec {
	spec := g.spec
	spec.Name, spec.Member.Index = fmt.Sprintf("%s-%d", spec.Member.Group.Name, index), index
	return spec
}

// start returns the ID of a run that client has seen start.
func (g *group) start(index int, client func(Spec, io.Reader) error) (string, error) {
	var stdin io.Reader
	if g.input != "" {
		f, err := os.Open(g.input)
		if err != nil {
			return "", err
		}
		defer f.Close()
		stdin = f
	}
	err := client(g.member(index), stdin)
	if id, started := errors.AsType[detached](err); started {
		return string(id), nil
	}
	return "", cmp.Or(err, errors.New("it ended before its command had started"))
}

// startRest fills in ids. It reports each kind of failure once, and goes on.
func (g *group) startRest(ctx context.Context, ids []string, console *terminal.Console) (failed error) {
	var starting errgroup.Group
	var mu sync.Mutex
	done, said := 1, map[string]bool{}
	starting.SetLimit(g.starting)
	for i := 1; i < len(ids) && ctx.Err() == nil; i++ {
		starting.Go(func() error {
			id, err := g.start(i+1, func(spec Spec, stdin io.Reader) error { return followQuietly(ctx, spec, stdin) })
			mu.Lock()
			defer mu.Unlock()
			ids[i], done = id, done+1
			console.Progress(fmt.Sprintf("starting runs: %d of %d", done, len(ids)))
			if err != nil && ctx.Err() == nil && !said[err.Error()] {
				said[err.Error()], failed = true, failure.WithStatus(failure.Internal, nil)
				console.Say("%s did not start: %v", g.member(i+1).Name, err)
			}
			return nil
		})
	}
	_ = starting.Wait() // none of them fails
	console.Progress("")
	return failed
}

// followQuietly is follow that prints nothing. Its error has the run's last message.
func followQuietly(ctx context.Context, spec Spec, stdin io.Reader) error {
	conn, _, err := startHolder(HolderCommand, spec, stdin)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = runproto.WritePacket(conn, runproto.PacketSignal, []byte{byte(syscall.SIGTERM)}) })()
	var notices []string
	for packets := bufio.NewReader(conn); ; {
		kind, data, err := runproto.ReadPacket(packets)
		var exit runproto.Exit
		switch {
		case err != nil:
			return errors.New("the process that held it has died")
		case kind == packetDetach:
			return detached(data)
		case kind == packetNotice:
			notices = append(notices[max(0, len(notices)-1):], string(data))
		case kind == runproto.PacketExit && json.Unmarshal(data, &exit) == nil:
			return errors.New(cmp.Or(exit.Problem, strings.Join(notices, "\n")))
		}
	}
}
