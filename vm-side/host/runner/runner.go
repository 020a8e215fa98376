// Package runner takes one run from the project to its stored result. It packs the
// project, starts a guest on the chosen layer, talks to it, and keeps the record.
package runner

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// Runner is a run that is about to be made.
type Runner struct {
	Project          project.Project
	Profile          config.Profile
	Argv             []string
	Clean, NoSandbox bool
	// IncludeIgnored sends ignored files too.
	IncludeIgnored bool
	// CallsQubes has a local guest call the gateway and vault through qrexec.
	CallsQubes bool
	// From is the run to continue, if any.
	From    *store.Run
	Console *terminal.Console
	Signals chan os.Signal

	// timeoutFlag is kept with the run, for one that continues it.
	timeoutFlag config.Duration
	plan        runproto.Plan
	run         *store.Run
	bundle      *project.Bundle
	layer       backend.Layer
	guest       backend.Guest
	// finished is set when the guest has sent its final result.
	finished bool
	// broker is nil on Qubes, where the caller serves nothing.
	broker *broker.Broker
}

// Limits returns the profile's limits.
func (r *Runner) Limits() runproto.Limits {
	return runproto.Limits{Size: int64(r.Profile.MaxSize), Files: int(r.Profile.MaxFiles)}
}

// Prepare packs the project and greets a guest. After an error nothing is left
// of either; otherwise Run and Close must follow.
func (r *Runner) Prepare(ctx context.Context) (err error) {
	r.plan, err = plan.New(r.Profile, r.guestArgv())
	if err != nil {
		return err
	}
	for _, secret := range r.plan.Secrets {
		if fsutil.Within(secret, r.Project.Root) {
			return failure.Hint(fmt.Errorf("the key %s lies in the project", untrusted.Name(secret)), "move it out, and change the configuration")
		}
	}
	if err := r.chooseLayer(); err != nil {
		return err
	}
	if r.From != nil {
		r.Console.Say("%s", r.describeInherited())
	}
	r.run, err = store.Create(store.Record{
		Project: exact.String(r.Project.Root), Command: r.Argv, Profile: r.Profile.Name,
		Layer: string(r.layer.Name), Image: r.plan.Image, NoSandbox: r.NoSandbox, Timeout: time.Duration(r.timeoutFlag),
	})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			r.Close()
			err = errors.Join(err, r.run.Drop())
		}
	}()

	if !r.layer.OtherQubes && !r.CallsQubes {
		caller := broker.Caller{Profile: r.Profile, Client: "run " + r.run.ID, Log: audit.Log{}.With("run", r.run.ID), Say: r.Console.Say}
		r.broker, err = broker.New(caller, r.Argv[0])
		if err != nil {
			return err
		}
	}
	// The guest boots while we pack, but not for a project that will be refused.
	var dialErr error
	if err := r.pack(ctx, func() {
		r.guest, dialErr = r.layer.Start(ctx, backend.Request{Profile: r.Profile, Plan: &r.plan, Scratch: r.run.Scratch()})
	}); err != nil || dialErr != nil {
		return errors.Join(dialErr, err)
	}
	for _, name := range r.bundle.LeftOut {
		r.Console.Say("not sent, since git cannot read or hold it: %s", untrusted.Name(name))
	}
	for _, warning := range r.bundle.Warnings {
		r.Console.Say("%s", warning)
	}
	meter := r.Console.Meter("waiting for the guest", 0)
	defer meter.Stop()
	if err := r.guest.Greet(ctx, runproto.Version, time.Duration(r.Profile.ConnectTimeout)); err != nil {
		return err
	}
	return r.run.Save()
}

// chooseLayer completes the plan, and checks that the layer can carry it out.
func (r *Runner) chooseLayer() (err error) {
	r.layer = backend.Choose(r.Profile)
	image := r.Profile.Image
	switch {
	case r.layer.Name == backend.Sandbox: // which refuses any image
	case image == project.Devcontainer:
		image, err = project.DevcontainerImage(r.Project.Root)
	case strings.HasPrefix(image, "."):
		image, err = filepath.Abs(image)
	}
	if err != nil {
		return err
	}
	r.plan.Container, r.plan.Image, r.plan.NoSandbox = r.layer.Container || image != "", exact.String(image), r.NoSandbox
	return r.layer.Check(backend.Request{Profile: r.Profile, Plan: &r.plan})
}

// guestArgv finds a program that is named by its place in the project.
func (r *Runner) guestArgv() []string {
	if !filepath.IsAbs(r.Argv[0]) {
		return r.Argv
	}
	program := filepath.Join(fsutil.Real(filepath.Dir(r.Argv[0])), filepath.Base(r.Argv[0]))
	if name, inside := strings.CutPrefix(program, r.Project.Root+"/"); inside {
		return append([]string{runproto.Workspace + "/" + name}, r.Argv[1:]...)
	}
	return r.Argv
}

func (r *Runner) pack(ctx context.Context, fits func()) (err error) {
	meter := r.Console.Meter("reading the project", 0)
	defer meter.Stop()
	if r.From != nil {
		r.bundle, err = r.run.Continue(ctx, r.From)
		if err == nil {
			fits()
		}
		return r.From.Explain(ctx, err)
	}
	selection := project.Selection{Clean: r.Clean, IncludeIgnored: r.IncludeIgnored, Include: config.Strings(r.Profile.Include), Limits: r.Limits()}
	r.bundle, err = r.Project.Pack(ctx, r.run.Scratch(), selection, fits)
	if err == nil {
		r.run.Sent = r.bundle.Manifest
	}
	return err
}

// Run runs the command. It returns the run, unless no work came back, and an
// error that carries the exit status.
func (r *Runner) Run(ctx context.Context) (*store.Run, error) {
	keep := sync.OnceValue(func() error { return r.run.StoreSent(ctx, r.bundle) })
	go func() { _ = keep() }() // while the guest unpacks
	session := callSettings{
		Project: r.bundle, Subfolder: r.Project.Subfolder, Plan: r.plan, Limits: r.Limits(),
		Timeout:        time.Duration(r.Profile.Timeout),
		Checkpoint:     time.Duration(r.Profile.Checkpoint),
		ConnectTimeout: time.Duration(r.Profile.ConnectTimeout),
		GuestPlace:     r.layer.Describe(r.Profile),
		Console:        r.Console, Signals: r.Signals,
		Receive: func(ctx context.Context, untrustedWork io.Reader, checkpoint bool) error {
			if err := keep(); err != nil {
				return fmt.Errorf("cannot store what was sent: %w", err)
			}
			return r.run.Receive(ctx, untrustedWork, r.bundle.Head, r.Limits(), checkpoint)
		},
	}
	if r.broker != nil {
		session.Serve = r.broker.Serve
	}
	outcome, err := session.Run(ctx, r.guest)
	r.broker.Close()
	if errors.Is(err, errLinkCut) {
		err = fmt.Errorf("the guest died: %v", r.guest.Explain()) //nolint:errorlint // its status is the guest's to choose
	}
	if errors.Is(err, errSilent) && r.guest.Stderr() != "" {
		err = fmt.Errorf("%w\nit last said: %s", err, r.guest.Stderr())
	}
	_ = keep()
	r.finished = err == nil

	state, ended := r.finalState(outcome, err)
	r.run.Isolation, r.run.Denied = outcome.Isolation, broker.CheckDenied(outcome.UntrustedDenied)
	if err := (audit.Log{}).Record("run", "run", r.run.ID, "project", r.Project.Root, "command", r.Argv,
		"profile", r.Profile.Name, "layer", r.run.Layer, "state", string(state), "status", failure.Status(ended, failure.Internal)); err != nil {
		r.Console.Say("%v", err)
	}
	if r.run.Result == nil {
		return nil, errors.Join(ended, r.run.Drop())
	}
	if err := r.run.Finish(state, failure.Status(ended, failure.Internal)); err != nil {
		return r.run, errors.Join(failure.WithStatus(failure.Internal, err), ended)
	}
	return r.run, ended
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
	case outcome.TimedOut:
		return store.TimedOut, failure.WithStatus(failure.Timeout, timedOut)
	case r.run.Result.Problem != "":
		return store.Finished, errors.New("not all files came back, because " + r.run.Result.Problem)
	case outcome.Problem != "":
		return store.Finished, failure.WithStatus(outcome.Status, errors.New(outcome.Problem))
	}
	return store.Finished, failure.WithStatus(outcome.Status, nil)
}
