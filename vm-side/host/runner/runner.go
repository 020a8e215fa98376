// Package runner takes one run from the project to its stored result. It packs the
// project, starts a guest on the chosen layer, talks to it, and keeps the record.
package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/presets"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// Console is where a run's streams and our messages go: a terminal.Console, or the
// holder of a live run.
type Console interface {
	Say(format string, args ...any)
	// Progress shows a line that the next one replaces. The empty line clears it.
	Progress(line string)
	// Attach starts relaying the command's streams.
	Attach(peer terminal.Peer) error
	// Drain waits for the end of the command's output.
	Drain() error
	// Close ends the relaying. It may be called more than once.
	Close()
}

// Runner makes one run.
type Runner struct {
	Project          project.Project
	Profile          config.Profile
	Argv             []string
	Clean, NoSandbox bool
	// Workspace, unless it is runproto.ReadWrite, also means that no work is stored.
	Workspace runproto.Access
	// IncludeIgnored sends ignored files too.
	IncludeIgnored bool
	// CallsQubes has a local guest call the gateway and vault through qrexec.
	CallsQubes bool
	// From is the run to continue, if any. With Resume, its kept state is restored too.
	From   *store.Run
	Resume bool
	// Name is the user's name for the run, if any.
	Name string
	// Member is the zero value unless the run is one of a group.
	Member Member
	// Terminal describes the terminal that the command is to get, if any.
	Terminal *runproto.Terminal
	// OnCreated, if set, is called once the run has a folder. An error ends the run.
	OnCreated func(*store.Run) error
	// OnRunning, if set, is called when the set-up is done and the command has started.
	OnRunning func()
	// KeepEmpty, if set, reports whether to keep the record of a run from which no work came back.
	KeepEmpty func() bool

	Console  Console
	Signals  chan os.Signal
	Announce func(string) bool

	// timeoutFlag is kept with the run, for one that continues it.
	timeoutFlag time.Duration
	// agentFlag is kept in the same way, and agent is the one that Argv starts, if any.
	agentFlag string
	agent     presets.Match
	plan      runproto.Plan
	run       *store.Run
	bundle    *project.Bundle
	layer     backend.Layer
	// provided is the layer's own part of the run's isolation.
	provided runproto.Isolation
	call     *call
	// storeSent stores the bundle with the run, once.
	storeSent func() error
	// restore is the archive of kept state to start from, if any.
	restore *os.File
	guest   backend.Guest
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
	r.agent, err = presets.Find(r.Profile.File(), r.agentFlag, r.Argv)
	if err != nil {
		return err
	}
	record := r.newRecord()
	if r.Workspace == runproto.NoAccess {
		r.Project, r.Profile.SetupInputs = project.Project{Root: runproto.Workspace, Subfolder: "."}, nil
	}
	r.plan, err = plan.New(r.Profile, r.Project.Root, r.guestArgv(), r.agent, func(text string) { r.Console.Say("%s", text) })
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
	if record.Index > 0 {
		r.plan.Command.Env = append(r.plan.Command.Env, indexVariable+"="+strconv.Itoa(record.Index))
	}
	r.plan.Command.Terminal = r.Terminal
	r.plan.ReadOnlyWorkspace = r.Workspace == runproto.ReadOnly
	record.Layer, record.Image = string(r.layer.Name), r.plan.Image
	r.run, err = store.Create(record)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			r.Close()
			r.broker.Close()
			err = errors.Join(err, r.run.Drop())
		}
	}()

	if r.OnCreated != nil {
		if err := r.OnCreated(r.run); err != nil {
			return err
		}
	}
	if !r.layer.OtherQubes && !r.CallsQubes {
		caller := broker.Caller{Profile: r.Profile, Client: "run " + r.run.ID, Log: audit.Log{}.With("run", r.run.ID), Person: ask.Person{Say: r.Console.Say, Announce: r.Announce}}
		r.broker, err = broker.New(ctx, caller, r.agent.Agent)
		if err != nil {
			return err
		}
	}
	e, err := r.packAndStart(ctx)
	if err != nil {
		return err
	}
	r.sayLeftOut(r.bundle)
	images, err := r.findImages(ctx)
	if err != nil {
		return err
	}
	setup, err := r.findSetup(ctx)
	if err != nil {
		return err
	}
	r.useEnvironment(e)
	meter := terminal.StartMeter(r.Console.Progress, "waiting for the guest", 0)
	defer meter.Stop()
	if err := r.guest.Greet(ctx, runproto.Version, time.Duration(r.Profile.ConnectTimeout)); err != nil {
		return err
	}
	r.call, err = newCall(r.callSettings(e, setup, images), r.guest)
	if err != nil {
		return err
	}
	return r.run.Save()
}

// packAndStart boots the guest while it packs, but not for a project that will be refused.
func (r *Runner) packAndStart(ctx context.Context) (e environment, err error) {
	caches := r.plan.Borrowed
	if r.layer.OwnKernel { // which is sent a copy of them
		r.plan.Borrowed = nil
	}
	var startErr, findErr error
	var finding sync.WaitGroup
	err = r.pack(ctx, func() {
		r.guest, startErr = r.layer.Start(ctx, backend.Request{
			Profile: r.Profile, Plan: &r.plan, Project: r.Project.Root, Scratch: r.run.Scratch(), Run: r.run.ID, Say: r.Console.Say, Isolation: &r.provided,
		})
		finding.Go(func() { e, findErr = r.findEnvironment(ctx, caches) })
	})
	finding.Wait()
	return e, cmp.Or(errors.Join(startErr, err), findErr)
}

func (r *Runner) newRecord() store.Record {
	record := store.Record{
		Name: r.Name, Project: exact.String(r.Project.Root), Subfolder: exact.String(r.Project.Subfolder),
		Command: r.Argv, Agent: r.agentFlag, Resume: r.agent.ResumeCommand(), Profile: r.Profile.Name,
		Workspace: r.Workspace, NoSandbox: r.NoSandbox, Timeout: r.timeoutFlag,
		Clean: r.isClean(), Devcontainer: r.Profile.Devcontainer, Group: r.Member.Group, Index: r.Member.Index,
	}
	if r.Resume {
		record.Group, record.Index = r.From.Group, r.From.Index
	}
	if r.Workspace != runproto.ReadWrite {
		return record
	}
	var keep []string
	for _, path := range slices.Concat(r.agent.Keep, r.Profile.Keep) {
		keep = append(keep, strings.TrimPrefix(string(path), "~/"))
	}
	if r.Resume {
		keep = append(keep, r.From.Keep...)
		if record.Resume == nil {
			record.Resume = r.From.Resume
		}
	}
	slices.Sort(keep)
	for _, path := range slices.Compact(keep) {
		if !slices.ContainsFunc(record.Keep, func(outer string) bool { return fsutil.Within(path, outer) }) {
			record.Keep = append(record.Keep, path)
		}
	}
	return record
}

// chooseLayer completes the plan, and checks that the layer can carry it out.
func (r *Runner) chooseLayer() (err error) {
	r.layer = backend.Choose(r.Profile)
	image := r.Profile.Image
	switch {
	case r.layer.Name == backend.Sandbox: // which refuses any image
	case r.layer.Remote:
		image = string(r.Profile.Kubernetes.Image)
	case image == project.Devcontainer:
		image, err = project.DevcontainerImage(r.Project.Root)
	case strings.HasPrefix(image, "."):
		image, err = filepath.Abs(image)
	}
	if err != nil {
		return err
	}
	r.plan.Container, r.plan.Image, r.plan.NoSandbox = r.layer.Container || image != "", exact.String(image), r.NoSandbox
	r.plan.Container = r.plan.Container || r.Profile.Devcontainer || len(r.Profile.Sidecars) > 0
	r.plan.Bare, r.plan.Docker, r.plan.Runtime = r.layer.Bare, r.Profile.Docker, string(r.Profile.Runtime)
	if r.Profile.Engine == config.Docker {
		r.plan.Engine = string(config.Docker)
	}
	r.plan.Sidecars, err = plan.Sidecars(r.Profile)
	if err != nil {
		return err
	}
	return r.layer.Check(backend.Request{Profile: r.Profile, Plan: &r.plan})
}

// guestArgv finds a program that is named by its place in the project, in every guest.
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
	meter := terminal.StartMeter(r.Console.Progress, "reading the project", 0)
	defer meter.Stop()
	if r.Workspace == runproto.NoAccess {
		fits()
		r.bundle, err = project.Empty(ctx, r.run.Scratch())
		return err
	}
	if r.From != nil {
		err = r.packContinued(ctx)
		if err == nil {
			fits()
		}
		return r.From.Explain(ctx, err)
	}
	if snapshot := r.Member.Snapshot; snapshot != nil {
		fits()
		r.bundle, err = snapshot.link(ctx, r.run.Scratch())
	} else {
		r.bundle, err = r.Project.Pack(ctx, r.run.Scratch(), r.selection(), fits)
	}
	if err == nil {
		r.run.Sent = r.bundle.Manifest
	}
	return err
}

func (r *Runner) selection() project.Selection {
	return project.Selection{Clean: r.Clean, IncludeIgnored: r.IncludeIgnored, Include: config.Strings(r.Profile.Include), Limits: r.Limits()}
}

func (r *Runner) packContinued(ctx context.Context) error {
	release, err := r.From.Hold()
	if err != nil {
		return err
	}
	defer release()
	r.bundle, err = r.run.Continue(ctx, r.From)
	if err != nil || !r.Resume || r.From.KeptFile() == "" {
		return err
	}
	r.run.InitialKept = filepath.Join(r.run.Scratch(), "kept")
	if err := os.Link(r.From.KeptFile(), r.run.InitialKept); err != nil {
		return err
	}
	r.restore, err = os.Open(r.run.InitialKept)
	return err
}
