// Package holder is the process that has the call to a run's guest. It stores the command's output,
// and serves the clients that package live describes.
package holder

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"qubicle/internal/failure"
	"qubicle/internal/relay"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/programs"
)

type holder struct {
	spec    live.Spec
	console *console
	signals chan os.Signal

	// These are set once there is a guest.
	plan  plan.Run
	run   *runner.Run
	ports *ports.Set
	stop  sync.Once
	// stopped is set once the user has asked for the end.
	stopped atomic.Bool
	status  *status
	conversation
}

// Main makes the run that its first client describes, in the current folder.
func Main() error {
	programs.DelayCollection()
	h := &holder{signals: terminal.CatchSignals()}
	conn, err := live.FirstClient(&h.spec)
	if err != nil {
		return err
	}
	var stdin io.Reader = os.Stdin
	if h.spec.Input != "" {
		stdin = strings.NewReader(h.spec.Input)
	}
	h.console = newConsole(conn, h.spec, stdin, h.signals)
	h.console.exit(h.hold())
	return nil
}

// hold takes the run from its description to its review. The error carries the exit status.
func (h *holder) hold() error {
	var stored *store.Live
	var listener net.Listener
	err := terminal.Interruptible(h.signals, func(ctx context.Context) (err error) {
		stored, listener, err = h.start(ctx)
		return err
	})
	if err != nil {
		return err
	}
	endGuest := sync.OnceFunc(h.run.Close)
	defer endGuest()
	h.console.redraw = h.run.Redraw
	go store.Sweep()
	go live.Serve(listener, h.serveClient)
	h.ports.Serve(func(port uint16) (relay.Conn, error) { return h.run.Dial(port) })
	go h.status.follow(h.run)
	kept, ended := h.run.Wait(h.console.isDetached)
	h.ports.Close()
	h.endConversation()
	if kept && ended == nil && stored.LacksCheck() { // which stop can still end
		endGuest()
		h.checkResult(stored.ID)
	}
	_, _ = listener.Close(), os.Remove(stored.Socket()) // a later sweep removes one that stays
	if !kept {
		return ended
	}
	if ended != nil {
		h.console.Say("%v", ended)
	}
	summary, err := h.conclude(stored.Run, ended)
	if h.console.isUnattended() {
		h.status.notifyEnd(summary)
	}
	if err != nil {
		return err
	} else if ended == nil {
		return failure.WithStatus(stored.Status(), nil)
	}
	return failure.WithStatus(failure.Status(ended, failure.Internal), nil)
}

// start returns when the guest has answered. After an error nothing is left of the run.
func (h *holder) start(ctx context.Context) (*store.Live, net.Listener, error) {
	proj, err := project.Find(ctx, ".")
	if err != nil {
		return nil, nil, err
	}
	choice, err := plan.Choose(proj, h.spec.Options)
	if err != nil {
		return nil, nil, err
	}
	h.plan, err = plan.Describe(choice, h.console.Say)
	if err != nil {
		return nil, nil, err
	}
	stored, err := store.Create(h.plan.Record)
	if err != nil {
		return nil, nil, err
	}
	h.setInbox = stored.SetInbox
	h.status = newStatus(stored, h.plan, h.console)
	listener, err := h.listen(stored)
	if err == nil {
		h.run, err = runner.Provision(ctx, h.plan, stored, runner.Frontend{
			Person:   ask.Person{Announce: h.console.announce, Show: h.console.showQuestion, OnQuestions: h.status.countQuestions, IsAway: h.console.isDetached},
			OnStatus: h.status.setClaim, NextRound: func() runproto.Operation { return h.nextRound(stored.ID) },
			Console: h.console, Signals: h.signals, OnRunning: func() { h.console.running(stored.ID) },
			OnTrouble:  func(text string) { go notifyUnsaved(stored.Label(), text) },
			OnUnstored: h.console.unstored, WillApply: h.spec.Apply,
		})
	}
	if err != nil {
		return nil, nil, errors.Join(err, stored.Drop())
	}
	return stored, listener, nil
}

// listen makes the run's output and sockets. They are served once there is a guest.
func (h *holder) listen(stored *store.Live) (listener net.Listener, err error) {
	output, err := stored.CreateOutput()
	if err == nil {
		listener, err = live.Listen(stored)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot store the run: %w", err)
	}
	h.console.setRun(stored.Label(), output)
	h.ports = ports.New(stored.ID)
	for _, forward := range h.spec.Publish {
		_, err := h.ports.Publish(forward, func(port store.Port) error {
			stored.Published = append(stored.Published, port)
			h.console.Say("%s", ports.Describe(port))
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return listener, nil
}

// conclude reviews the work, applies it if that was asked for, and returns one line about it.
func (h *holder) conclude(run *store.Run, ended error) (summary string, err error) {
	ctx, release := terminal.UntilSignal(h.signals)
	defer release()
	ctx = git.GlanceOn(ctx, h.run.LastLook)
	_ = run.Reload() // for the verdict; without it, nothing is applied
	passed := run.Status() == 0
	changed, err := report.Summarize(ctx, run, h.spec.Apply && ended == nil && passed, h.console.Say)
	switch {
	case err != nil || !h.spec.Apply || !changed:
	case ended != nil:
		h.console.Say("nothing was applied, because the command did not succeed")
	case !passed:
		h.console.Say("nothing was applied, because the work has not passed its check")
	default:
		_, err = report.Apply(ctx, run, "", apply.Options{Caution: apply.RefuseNoted}, h.console.Say)
		if err != nil {
			err = errors.Join(err, run.SetUnapplied(err))
		}
	}
	listing := report.ListingOf(run)
	summary = listing.Status() + "; " + listing.Summary()
	if listing.Check != nil {
		summary += "; check " + listing.Verdict()
	}
	return summary, err
}
