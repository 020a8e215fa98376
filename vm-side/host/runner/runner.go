// Package runner takes one run from its description to its stored result. Provision packs the
// project and starts a guest, and Wait follows that guest until the work is back.
package runner

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/call"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// Frontend is how a run reaches its user.
type Frontend struct {
	Console call.Console
	// Person is asked for approvals. Provision completes it.
	Person  ask.Person
	Signals chan os.Signal
	// OnRunning, if set, is called when the set-up is done and the command has started.
	OnRunning func()
	// OnTrouble, if set, is told when checkpoints begin to fail.
	OnTrouble func(text string)
	// OnStatus, if set, is told of what the guest claims, with the host's own count of tokens if it has one.
	OnStatus func(claim runproto.Activity, denied []string, used *store.Usage)
	// NextRound is the Paused of call.Handlers, for a plan that has Again.
	NextRound func() runproto.Operation
	// OnUnstored is that of call.Handlers.
	OnUnstored func(error)
	// WillApply has the check and the review of the result begin before that has come.
	WillApply bool
}

// Run is a run whose guest has answered. Its methods but Wait and Close can be called from any goroutine.
type Run struct {
	*call.Call
	// LastLook has the git.Glance that began when the final result arrived, if one has.
	LastLook context.Context
	// open ends with Close.
	open     context.Context
	close    context.CancelFunc
	plan     plan.Run
	frontend Frontend
	// broker is nil if the gateway and the vault are other qubes.
	broker *broker.Broker
	guest  backend.Guest
	// provided is the layer's own part of the run's isolation.
	provided runproto.Isolation
	// cargo is nil once Wait has begun.
	cargo   *cargo
	results *results
	// finished is set when the guest has sent its final result.
	finished bool
	syncing  sync.Mutex
	// hurry brings the next checkpoint forward.
	hurry    chan struct{}
	troubled sync.Mutex // guards trouble
	trouble  string
}

// Provision packs the project and greets a guest. Unless it fails, Wait and Close must follow.
func Provision(ctx context.Context, p plan.Run, stored *store.Live, frontend Frontend) (_ *Run, err error) {
	r, console := &Run{LastLook: context.Background(), plan: p, frontend: frontend, hurry: make(chan struct{}, 1)}, frontend.Console
	r.open, r.close = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			r.Close()
		}
	}()
	packing, stop := context.WithCancelCause(git.Glance(ctx))
	served := sync.OnceValue(func() error { return r.startBroker(ctx, stored, stop) })
	go func() { _ = served() }() // it keeps its result
	// The guest boots while the project is packed, but not for a project that will be refused.
	r.cargo, err = load(packing, p, stored, afterQuestions{console, served}, func() (err error) {
		if !isProcess(p) && served() != nil {
			return served()
		}
		r.guest, err = p.Placement.Start(ctx, backend.Site{Run: stored.ID, Scratch: stored.Scratch()})
		return err
	})
	if err := cmp.Or(served(), err); err != nil {
		return nil, err
	}
	defer terminal.StartMeter(console.Progress, "waiting for the guest", 0).Stop()
	r.provided, err = r.guest.Connect(ctx, time.Duration(p.Settings.ConnectTimeout))
	if err != nil {
		return nil, err
	}
	r.Call, err = call.New(r.guest, timing(p, stored.Started), console)
	if err != nil {
		return nil, err
	}
	r.results = newResults(p, stored, r.cargo.project, r.Call)
	return r, stored.Save()
}

// startBroker provides the gateway and the vault, unless they are other qubes. It calls fail with its error.
func (r *Run) startBroker(ctx context.Context, stored *store.Live, fail func(error)) (err error) {
	p, person := r.plan, r.frontend.Person
	if !p.Placement.CallerServes {
		return nil
	}
	person.Say, person.Run, person.Label, person.Project = r.frontend.Console.Say, stored.ID, "Run "+stored.Label(), string(stored.Project)
	r.broker, err = broker.New(ctx, broker.Caller{Profile: p.Settings, Client: "run " + stored.ID, Log: audit.Log{}.With("run", stored.ID), Person: person, Keyless: p.IsCheck, Servers: p.Personal.Servers}, p.APIs)
	if err != nil {
		fail(err)
	} else if p.WithoutKey != "" && !r.broker.Offers(p.APIs) {
		person.Say("the gateway has no key for this agent\n%s", p.WithoutKey)
	}
	return err
}

// afterQuestions shows no progress while the user may be asked about a key.
type afterQuestions struct {
	call.Console
	answered func() error
}

func (a afterQuestions) Progress(text string) {
	if a.answered() == nil {
		a.Console.Progress(text)
	}
}

func timing(p plan.Run, started time.Time) call.Timing {
	life := p.Placement.Life
	t := call.Timing{Connect: time.Duration(p.Settings.ConnectTimeout), Command: time.Duration(p.Settings.Timeout), Silence: life.Silence, Warning: life.Warning}
	if life.Limit > 0 { // the guest is no older than the run
		t.Life = max(life.Limit-time.Since(started), time.Second)
	}
	return t
}

// Wait runs the command and records how it ended. The error carries the exit status. If no work
// has come back, the run is dropped, unless keepEmpty then says otherwise.
func (r *Run) Wait(keepEmpty func() bool) (kept bool, ended error) {
	cargo, signals := r.cargo, r.frontend.Signals
	r.cargo = nil                                                                                              // its lists can be large, and the run can last for hours
	cargo.onSent = func(bytes int64) { _ = r.Update(func(record *store.Record) { record.SentBytes = bytes }) } // a later save records it too
	handlers := call.Handlers{Provide: cargo.provide, Entered: r.entered, Receive: r.receiveFinal}
	if r.broker != nil {
		handlers.Serve = r.broker.Serve
	}
	if r.plan.Again != nil {
		handlers.Paused = r.frontend.NextRound
	}
	if r.frontend.OnStatus != nil {
		handlers.Status = func(claim runproto.Activity, untrustedDenied []string, untrustedUsage usage.Report) {
			r.frontend.OnStatus(claim, broker.CheckDenied(untrustedDenied), r.usage(untrustedUsage))
		}
	}
	if r.frontend.OnUnstored != nil {
		handlers.Unstored = func(err error) {
			if err != nil {
				r.results.stored.SetTrouble(err.Error())
			}
			r.frontend.OnUnstored(err)
		}
	}
	go func() { // while the guest unpacks
		_ = r.results.storeSent()
		time.AfterFunc(time.Second, debug.FreeOSMemory)
	}()
	outcome, err := r.Run(context.Background(), cargo.request, handlers, signals)
	r.finished = err == nil
	if r.finished {
		r.fetchLastKept()
	}
	if err := r.Call.Close(signals); err != nil {
		outcome.Status, outcome.Problem = failure.Internal, err.Error()
	}
	stored := r.results.close()
	r.broker.Close()

	plan.HintAtCaches(r.frontend.Console.Say, r.plan.Project.Root, cargo.request.Plan.Command, outcome.UntrustedFilled)
	state, ended := r.judge(stored.Run, outcome, r.explain(err))
	status := failure.Status(ended, failure.Internal)
	stored.Isolation, stored.Denied, stored.Usage = r.isolation(outcome), broker.CheckDenied(outcome.UntrustedDenied), r.usage(outcome.UntrustedUsage)
	if ended != nil {
		stored.Problem = ended.Error()
	}
	if err := (audit.Log{}).Record("run", "run", stored.ID, "project", r.plan.Project.Root, "command", []string(r.plan.Argv),
		"profile", stored.Profile, "layer", stored.Layer, "state", string(state), "status", status); err != nil {
		r.frontend.Console.Say("%v", err)
	}
	if stored.Result == nil && !keepEmpty() {
		broker.SayDenied(r.frontend.Console.Say, stored.Denied, stored.Profile)
		return false, errors.Join(ended, stored.Drop())
	}
	if err := stored.Finish(state, status); err != nil {
		return true, errors.Join(failure.WithStatus(failure.Internal, err), ended)
	}
	return true, ended
}

func (r *Run) entered(state call.State, outcome call.Outcome) {
	if state == call.Starting {
		go func() { _ = r.Update(func(record *store.Record) { record.Isolation = r.isolation(outcome) }) }() // Wait records it too
		if !r.plan.IsCheck {
			go r.takeCheckpoints()
		}
	} else if state == call.Running && r.frontend.OnRunning != nil {
		r.frontend.OnRunning()
	}
}

// Allow widens the run's network.
func (r *Run) Allow(entry string) error {
	if r.broker == nil {
		return failure.Hint(errors.New("on Qubes OS only the gateway qube and dom0 decide what a run may reach"),
			"answer dom0's prompt, or add the host to allow under [profile.%s.gateway] in the gateway qube", r.plan.Settings.Name)
	}
	return r.broker.Allow(entry)
}

// Close waits for the guest, which cleans up while the caller reviews its work.
func (r *Run) Close() {
	r.close()
	if r.guest != nil {
		r.guest.End(r.finished)
	}
	r.broker.Close()
}
