// Package outing takes one run from the project to its stored result: it packs
// the project, starts a guest on the chosen layer, and keeps the record.
package outing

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
	"qubicle/qrexec-services/run"
	"qubicle/vm-side/launch"
	"qubicle/vm-side/links"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/terminal"
	"qubicle/vm-side/workspace"
)

// Outing is a run that is about to be made.
type Outing struct {
	Project          workspace.Project
	Profile          config.Profile
	Argv             []string
	Clean, NoSandbox bool
	// Whole sends ignored files too.
	Whole bool
	// CallsQubes has a local guest call the gateway and vault through qrexec.
	CallsQubes bool
	// From is the run to continue, if any.
	From    *runs.Run
	Console *terminal.Console
	Signals chan os.Signal

	// timeoutFlag is kept with the run, for one that continues it.
	timeoutFlag config.Duration
	plan        launch.Plan
	run         *runs.Run
	parcel      *workspace.Parcel
	guest       *guest
	orderly     bool
	// local is nil on Qubes, where the caller serves nothing.
	local *links.Local
}

// Limits returns the profile's limits.
func (o *Outing) Limits() workspace.Limits {
	return workspace.Limits{Size: int64(o.Profile.MaxSize), Files: int(o.Profile.MaxFiles)}
}

// Prepare packs the project and greets a guest. After an error nothing is left
// of either; otherwise Go and Close must follow.
func (o *Outing) Prepare(ctx context.Context) (err error) {
	o.plan, err = launch.NewPlan(o.Profile, o.guestArgv())
	if err != nil {
		return err
	}
	for _, secret := range o.plan.Secrets {
		if fsutil.Within(secret, o.Project.Root) {
			return failure.Hint(fmt.Errorf("the key %s lies in the project", untrusted.Name(secret)), "move it out, and change the configuration")
		}
	}
	layer, err := o.chooseWalls()
	if err != nil {
		return err
	}
	if o.From != nil {
		o.Console.Say("%s", o.describeInherited(layer))
	}
	o.run, err = runs.Create(runs.Record{
		Project: exact.String(o.Project.Root), Command: o.Argv, Profile: o.Profile.Name,
		Layer: string(layer), Image: o.plan.Image, NoSandbox: o.NoSandbox, Timeout: time.Duration(o.timeoutFlag),
	})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			o.guest.end(false)
			err = errors.Join(err, o.run.Drop())
		}
	}()

	if layer != config.Qubes && !o.CallsQubes {
		caller := links.Caller{Profile: o.Profile, Client: "run " + o.run.ID, Log: audit.Log{}.With("run", o.run.ID), Say: o.Console.Say}
		o.local, err = links.NewLocal(caller, o.Argv[0])
		if err != nil {
			return err
		}
	}
	// The guest boots while we pack, but not for a project that will be refused.
	var dialErr error
	if err := o.pack(ctx, func() { o.guest, dialErr = o.call(ctx, layer) }); err != nil || dialErr != nil {
		return errors.Join(dialErr, err)
	}
	for _, name := range o.parcel.LeftOut {
		o.Console.Say("not sent, since git cannot read or hold it: %s", untrusted.Name(name))
	}
	for _, warning := range o.parcel.Warnings {
		o.Console.Say("%s", warning)
	}
	meter := o.Console.Meter("waiting for the guest", 0)
	defer meter.Stop()
	if err := o.guest.Greet(ctx, run.Version, time.Duration(o.Profile.ConnectTimeout)); err != nil {
		return err
	}
	return o.run.Save()
}

// guestArgv finds a program that is named by its place in the project.
func (o *Outing) guestArgv() []string {
	if !filepath.IsAbs(o.Argv[0]) {
		return o.Argv
	}
	program := filepath.Join(fsutil.Real(filepath.Dir(o.Argv[0])), filepath.Base(o.Argv[0]))
	if name, inside := strings.CutPrefix(program, o.Project.Root+"/"); inside {
		return append([]string{run.Workspace + "/" + name}, o.Argv[1:]...)
	}
	return o.Argv
}

func (o *Outing) pack(ctx context.Context, fits func()) (err error) {
	meter := o.Console.Meter("reading the project", 0)
	defer meter.Stop()
	if o.From != nil {
		o.parcel, err = o.run.Continue(ctx, o.From)
		if err == nil {
			fits()
		}
		return o.From.Explain(ctx, err)
	}
	selection := workspace.Selection{Clean: o.Clean, Whole: o.Whole, Include: config.Strings(o.Profile.Include), Limits: o.Limits()}
	o.parcel, err = o.Project.Pack(ctx, o.run.Scratch(), selection, fits)
	if err == nil {
		o.run.Sent = o.parcel.Manifest
	}
	return err
}

// Go runs the command. It returns the run, unless no work came back, and an
// error that carries the exit status.
func (o *Outing) Go(ctx context.Context) (*runs.Run, error) {
	keep := sync.OnceValue(func() error { return o.run.Keep(ctx, o.parcel) })
	go func() { _ = keep() }() // while the guest unpacks
	session := run.Session{
		Parcel: o.parcel, Subfolder: o.Project.Subfolder, Plan: o.plan, Limits: o.Limits(),
		Timeout:    time.Duration(o.Profile.Timeout),
		Checkpoint: time.Duration(o.Profile.Checkpoint),
		Patience:   time.Duration(o.Profile.ConnectTimeout),
		Console:    o.Console, Signals: o.Signals,
		Admit: func(ctx context.Context, untrustedWork io.Reader, checkpoint bool) error {
			if err := keep(); err != nil {
				return fmt.Errorf("cannot store what was sent: %w", err)
			}
			return o.run.Receive(ctx, untrustedWork, o.parcel.Head, o.Limits(), checkpoint)
		},
	}
	if o.local != nil {
		session.Serve = o.local.Serve
	}
	outcome, err := session.Run(ctx, o.guest)
	o.local.Close()
	if errors.Is(err, run.ErrLinkCut) {
		err = fmt.Errorf("the guest died: %v", o.guest.Explain()) //nolint:errorlint // its status is the guest's to choose
	}
	if errors.Is(err, run.ErrSilent) && o.guest.Stderr() != "" {
		err = fmt.Errorf("%w\nit last said: %s", err, o.guest.Stderr())
	}
	_ = keep()
	o.orderly = err == nil

	state, ended := o.conclude(outcome, err)
	o.run.Walls, o.run.Denied = outcome.Walls, links.CheckDenied(outcome.UntrustedDenied)
	if err := (audit.Log{}).Record("run", "run", o.run.ID, "project", o.Project.Root, "command", o.Argv,
		"profile", o.Profile.Name, "layer", o.run.Layer, "state", string(state), "status", failure.Status(ended, failure.Internal)); err != nil {
		o.Console.Say("%v", err)
	}
	if o.run.Result == nil {
		return nil, errors.Join(ended, o.run.Drop())
	}
	if err := o.run.Finish(state, failure.Status(ended, failure.Internal)); err != nil {
		return o.run, errors.Join(failure.WithStatus(failure.Internal, err), ended)
	}
	return o.run, ended
}

// Close waits for the guest, which tidies up while we review its work.
func (o *Outing) Close() { o.guest.end(o.orderly) }

func (o *Outing) conclude(outcome run.Outcome, err error) (runs.State, error) {
	timedOut := fmt.Errorf("the command timed out after %s", o.Profile.Timeout)
	switch {
	case err != nil && outcome.TimedOut:
		return runs.Lost, failure.WithStatus(failure.Timeout, errors.Join(timedOut, err))
	case err != nil:
		return runs.Lost, err
	case outcome.TimedOut:
		return runs.TimedOut, failure.WithStatus(failure.Timeout, timedOut)
	case o.run.Result.Problem != "":
		return runs.Finished, errors.New("not all files came back, because " + o.run.Result.Problem)
	case outcome.Problem != "":
		return runs.Finished, failure.WithStatus(outcome.Status, errors.New(outcome.Problem))
	}
	return runs.Finished, failure.WithStatus(outcome.Status, nil)
}
