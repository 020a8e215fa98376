package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/store"
)

func (r *Runner) callSettings(e environment, setup *cachedSetup, images []*cachedImage) callSettings {
	r.storeSent = sync.OnceValue(func() error { return r.run.StoreSent(context.Background(), r.bundle) })
	settings := callSettings{
		Project: r.bundle, Subfolder: r.Project.Subfolder, Plan: r.plan, Limits: r.Limits(),
		Timeout:        time.Duration(r.Profile.Timeout),
		Checkpoint:     time.Duration(r.Profile.Checkpoint),
		ConnectTimeout: time.Duration(r.Profile.ConnectTimeout),
		Borrow:         e.borrow, Borrowed: e.archive, Setup: setup, Images: images,
		Keep: r.run.Keep, Restore: r.restore,
		Console: r.Console, Signals: r.Signals, Running: func() {},
		Started: func(isolation runproto.Isolation) {
			go func() { _ = r.Update(func(run *store.Run) { run.Isolation = r.isolation(isolation) }) }() // Run records it too
		},
		Receive: func(ctx context.Context, untrustedWork io.Reader, checkpoint bool) error {
			if r.Workspace != runproto.ReadWrite {
				return nil // whatever the guest has to say
			}
			if err := r.storeSent(); err != nil {
				return fmt.Errorf("cannot store what was sent: %w", err)
			}
			if r.broker != nil && checkpoint {
				go func() { _ = r.Update(func(run *store.Run) { run.Usage = r.usage(usage.Report{}) }) }() // Run records it too
			}
			return r.run.Receive(ctx, untrustedWork, r.bundle.Head, r.Limits(), checkpoint)
		},
		ReceiveKept: r.run.ReceiveKept,
	}
	if pod := r.Profile.Kubernetes; r.layer.Remote { // the pod is no older than the run
		settings.Silence, settings.Lifetime = time.Duration(pod.Heartbeat), max(time.Duration(pod.Deadline)-time.Since(r.run.Started), time.Second)
	}
	if r.OnRunning != nil {
		settings.Running = r.OnRunning
	}
	if !r.IncludeIgnored && r.Workspace != runproto.NoAccess { // the folder that pipe unpacks into has no path that matters
		settings.Root = r.Project.Root
	}
	if r.broker != nil {
		settings.Serve = r.broker.Serve
	}
	return settings
}

// Run runs the command. It returns the run, unless that was dropped because no work
// came back, and an error that carries the exit status.
func (r *Runner) Run(ctx context.Context) (*store.Run, error) {
	go func() { // while the guest unpacks
		_ = r.storeSent()
		debug.FreeOSMemory() // a run may now be idle for hours
	}()
	outcome, err := r.call.run(ctx)
	r.broker.Close()
	if errors.Is(err, errLinkCut) {
		err = fmt.Errorf("the guest died: %v", r.guest.Explain()) //nolint:errorlint // its status is the guest's to choose
	}
	if errors.Is(err, errSilent) && r.guest.Stderr() != "" {
		err = fmt.Errorf("%w\nits last error output: %s", err, r.guest.Stderr())
	}
	_ = r.storeSent()
	r.finished = err == nil

	state, ended := r.finalState(outcome, err)
	r.run.Isolation, r.run.Denied = r.isolation(outcome.Isolation), broker.CheckDenied(outcome.UntrustedDenied)
	r.run.Usage = r.usage(outcome.UntrustedUsage)
	if err := (audit.Log{}).Record("run", "run", r.run.ID, "project", r.Project.Root, "command", r.Argv,
		"profile", r.Profile.Name, "layer", r.run.Layer, "state", string(state), "status", failure.Status(ended, failure.Internal)); err != nil {
		r.Console.Say("%v", err)
	}
	if ended != nil {
		r.run.Problem = ended.Error()
	}
	if r.run.Result == nil && (r.KeepEmpty == nil || !r.KeepEmpty()) {
		for _, destination := range r.run.Denied {
			r.Console.Say("denied %s", broker.DescribeDenied(destination, r.Profile.Name))
		}
		return nil, errors.Join(ended, r.run.Drop())
	}
	if err := r.run.Finish(state, failure.Status(ended, failure.Internal)); err != nil {
		return r.run, errors.Join(failure.WithStatus(failure.Internal, err), ended)
	}
	return r.run, ended
}

// isolation adds to the guest's report what the layer has provided.
func (r *Runner) isolation(reported runproto.Isolation) runproto.Isolation {
	reported.Boundary, reported.Limits = r.provided.Boundary, cmp.Or(r.provided.Limits, reported.Limits)
	return reported
}

// usage returns our own gateway's count or, if that is another qube, the guest's claim.
func (r *Runner) usage(untrustedClaim usage.Report) *store.Usage {
	used := &store.Usage{Claimed: r.broker == nil}
	if used.Claimed {
		used.Add(untrustedClaim)
	} else {
		used.Report = r.broker.Used.Sum()
	}
	if len(used.Models)+len(used.Tools)+len(used.Refused) == 0 {
		return nil
	}
	return used
}

// Close waits for the guest, which cleans up while the caller reviews its work.
func (r *Runner) Close() {
	switch {
	case r.guest == nil:
	case r.finished:
		r.guest.Wait()
	default:
		r.guest.Kill()
	}
}

func (r *Runner) finalState(outcome outcome, err error) (store.State, error) {
	timedOut := fmt.Errorf("the command timed out after %s", r.Profile.Timeout)
	switch {
	case err != nil && outcome.TimedOut:
		return store.Lost, failure.WithStatus(failure.Timeout, errors.Join(timedOut, err))
	case err != nil:
		return store.Lost, err
	case outcome.EndOfLife && r.layer.Remote:
		return store.TimedOut, failure.WithStatus(failure.Timeout, failure.Hint(
			errors.New("the command was stopped, because its pod was about to reach its deadline"),
			"qubicle resume %s continues it; deadline in the profile's kubernetes table sets the limit", r.run.Label()))
	case outcome.EndOfLife:
		return store.TimedOut, failure.WithStatus(failure.Timeout, failure.Hint(
			errors.New("the command was stopped, because dom0 was about to kill its disposable"),
			"qubicle resume %s continues it; max_life in the pillar sets the limit", r.run.Label()))
	case outcome.TimedOut:
		return store.TimedOut, failure.WithStatus(failure.Timeout, timedOut)
	case r.run.Result != nil && r.run.Result.Problem != "":
		return store.Finished, errors.New("not all files came back, because " + r.run.Result.Problem)
	case outcome.Problem != "":
		return store.Finished, failure.WithStatus(outcome.Status, errors.New(outcome.Problem))
	}
	return store.Finished, failure.WithStatus(outcome.Status, nil)
}
