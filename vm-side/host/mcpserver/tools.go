package mcpserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/sessions"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

const (
	// maxLiveRuns keeps an agent from filling the machine with guests.
	maxLiveRuns = 16
	// defaultTimeout is in seconds.
	defaultTimeout = 600
)

func (s Server) exec(ctx context.Context, untrustedInput execInput, out *streams) error {
	limit := time.Duration(cmp.Or(untrustedInput.Timeout, defaultTimeout)) * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the command was ended after %s; raise timeout_seconds, or start it in the background", limit))
	defer cancel()
	// The folder is changed inside the sandbox, where it cannot choose another project.
	argv := []string{"sh", "-c", `cd -- "$1" && exec bash -c "$2"`, "sh", cmp.Or(untrustedInput.Dir, "."), untrustedInput.Command}
	p, timeout, err := sessions.Start(live.SessionSpec{Name: s.Session, Profile: s.Profile}, sandbox.Program{Argv: argv}, func() error {
		_, err := locate.Finder{Say: out.say}.ProjectToRun(ctx)
		return err
	})
	if err != nil {
		return failure.WithStatus(failure.Status(err, failure.Internal), err)
	}
	defer p.Close()
	if timeout > 0 {
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, fmt.Errorf("the command timed out after %s", config.Duration(timeout)))
		defer cancel()
	}
	defer context.AfterFunc(ctx, func() { p.StopWithin(launch.StopGrace, syscall.SIGTERM) })()
	p.OnNotice = func(text string) { out.say("%s", text) }
	status, err := relay(p, untrustedInput.Stdin, out)
	if ctx.Err() != nil {
		return failure.WithStatus(failure.Timeout, context.Cause(ctx))
	}
	return failure.WithStatus(status, err)
}

// relay returns when the command has ended, even if one in the background still has its streams.
func relay(p *sandbox.Process, stdin string, out *streams) (int, error) {
	defer p.Stdin.Close()
	go func() {
		_, _ = p.Stdin.WriteString(stdin) // a command need not read it all
		p.Stdin.Close()
	}()
	var copying sync.WaitGroup
	for from, to := range map[io.ReadCloser]io.Writer{p.Stdout: &out.stdout, p.Stderr: &out.stderr} {
		copying.Go(func() {
			defer from.Close()
			_, _ = io.Copy(to, from) // the status says more than a broken pipe
		})
	}
	status, err := p.Wait()
	defer p.GiveBackOutput()()
	copying.Wait()
	return status, err
}

func (s Server) start(ctx context.Context, untrustedInput startInput, out *streams) error {
	runs, _, err := store.List(s.Root)
	switch running := slices.DeleteFunc(runs, func(run *store.Run) bool { return run.State != store.Running }); {
	case err != nil:
		return refused{err}
	case len(running) >= maxLiveRuns:
		return refused{fmt.Errorf("the project has %d live runs already; stop one first", len(running))}
	case len(untrustedInput.Argv) == 0 || untrustedInput.Argv[0] == "":
		return refused{errors.New("argv names no program")}
	}
	spec := live.Spec{Detach: true}
	spec.Argv, spec.Profile = untrustedInput.Argv, s.Profile
	id, err := startDetached(ctx, spec, out)
	if err != nil {
		return failure.WithStatus(failure.Status(err, failure.Internal), err)
	}
	_, err = fmt.Fprintln(&out.stdout, id)
	return err
}

func startDetached(ctx context.Context, spec live.Spec, out *streams) (string, error) {
	if _, err := (locate.Finder{Say: out.say}).ProjectToRun(ctx); err != nil {
		return "", err
	}
	holder, err := live.Start(spec, nil)
	if err != nil {
		return "", err
	}
	return holder.AwaitRunning(ctx, func(event live.Event) {
		if event.Kind == live.EventNotice {
			out.say("%s", event.Data)
		}
	})
}

func list(ctx context.Context, _ struct{}, out *streams) error {
	runs, err := locate.Finder{Say: out.say}.Runs(ctx, false)
	if err != nil {
		return err
	}
	return untrusted.PrintJSON(&out.stdout, report.ListingsOf(runs))
}

// onRun makes a tool for a run that has this project and this profile.
func onRun[Input interface{ name() string }](s Server, do func(context.Context, *store.Run, Input, *streams) error) mcp.ToolHandlerFor[Input, outcome] {
	return handle(func(ctx context.Context, untrustedInput Input, out *streams) error {
		runs, _, err := store.List(s.Root)
		name := untrustedInput.name()
		for _, run := range runs {
			if !run.Session && run.Profile == s.Profile && (run.ID == name || run.Name != "" && run.Name == name) {
				return do(ctx, run, untrustedInput, out)
			}
		}
		return refused{cmp.Or(err, fmt.Errorf("this project has no run %.100q with the profile %s", name, s.Profile))}
	})
}

func show(ctx context.Context, run *store.Run, _ runInput, out *streams) error {
	return live.Client{Run: run}.WithSnapshot(ctx, true, func() error {
		r, err := report.Of(ctx, run)
		if err != nil {
			return err
		}
		return untrusted.PrintJSON(&out.stdout, r)
	})
}

func output(ctx context.Context, run *store.Run, _ runInput, out *streams) error {
	return report.WriteOutput(ctx, run, false, &out.stdout, &out.stderr, out.say)
}

func stop(ctx context.Context, run *store.Run, _ runInput, out *streams) error {
	if _, err := (live.Client{Run: run}).Stop(); err != nil && !errors.Is(err, live.ErrEnded) {
		return err
	}
	if err := (live.Client{Run: run}).Await(func(live.Event) {}); err != nil {
		return err
	}
	return report.Ended(ctx, run, out.say)
}

func diff(ctx context.Context, run *store.Run, untrustedInput diffInput, out *streams) error {
	return live.Client{Run: run}.WithSnapshot(ctx, true, func() error {
		if err := run.CheckResult(); err != nil {
			return err
		}
		report.SayIfCheckpoint(run, out.say)
		diff, err := report.Diff(ctx, run, false)
		if err != nil {
			return err
		}
		diff, changed, err := report.Narrow(diff, run, untrustedInput.Paths, out.say)
		if err != nil || !changed {
			return err
		}
		return diff.WriteExact(&out.stdout, untrustedInput.Stat)
	})
}
