package holder

import (
	"encoding/json"
	"fmt"
	"reflect"
	"sync"
	"time"

	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/trusted"
)

const (
	// statusInterval keeps a guest from having its status written in a loop.
	statusInterval = 200 * time.Millisecond
	// A run notifies at most noticeBurst times at once, and then once in each noticeInterval.
	noticeBurst, noticeInterval = 5, 30 * time.Second
)

// status works out what a run is doing, and tells the store, the attached terminal and the user.
type status struct {
	stored  *store.Live
	id      live.Status
	plan    plan.Run
	console *console
	changed chan struct{}
	// noticesUntil is how far into the future the notices so far have used the allowance up.
	noticesUntil time.Time

	mu        sync.Mutex // guards the fields below
	claim     runproto.Activity
	newest    store.Status
	questions int
}

func newStatus(stored *store.Live, p plan.Run, c *console) *status {
	id := live.Status{ID: stored.ID, Label: stored.Label(), Project: string(stored.Project), IsAgent: p.IsAgent && p.IsInteractive}
	return &status{stored: stored, id: id, plan: p, console: c, changed: make(chan struct{}, 1)}
}

func (s *status) change(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func (s *status) setClaim(claim runproto.Activity, denied []string, used *store.Usage) {
	s.change(func() { s.claim, s.newest.Denied, s.newest.Usage = claim, denied, used })
}

func (s *status) countQuestions(change int) { s.change(func() { s.questions += change }) }

// current also reports whether the command is known to be an agent. Any other may just be slow.
func (s *status) current() (_ store.Status, isSure bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.questions > 0:
		s.newest.Activity = store.Approval
	case s.plan.IsInteractive && (s.claim == runproto.Waiting || s.claim == runproto.Quiet):
		s.newest.Activity = store.Waiting
	default:
		s.newest.Activity = store.Working
	}
	return s.newest, s.claim == runproto.Waiting || s.plan.IsAgent || s.newest.Usage != nil
}

// follow passes each change on, until the command ends. A short run has none.
func (s *status) follow(run *runner.Run) {
	last, first := store.Status{Activity: store.Working}, time.After(time.Second)
	if s.id.IsAgent {
		first = time.After(0)
	}
	for ; ; time.Sleep(statusInterval) {
		select {
		case <-run.Live().Done():
			return
		case <-first:
		case <-s.changed:
		}
		now, isSure := s.current()
		if !reflect.DeepEqual(now, last) {
			s.stored.SetStatus(now)
		}
		if s.id.Activity != now.Activity {
			s.id.Activity = now.Activity
			s.console.setStatus(s.id)
		}
		switch isNew := now.Activity != last.Activity; {
		case isNew && now.Activity == store.Approval && s.mayNotify():
			go s.runNotify(string(now.Activity))
		case isNew && now.Activity == store.Waiting && isSure:
			run.SnapshotSoon()
			if s.console.isUnattended() && s.mayNotify() {
				go s.runNotify(string(now.Activity))
				go ask.Notify(fmt.Sprintf("Qubicle: run %s is waiting for you", s.id.Label), untrusted.Name(s.id.Project))
			}
		}
		last = now
	}
}

func (s *status) mayNotify() bool {
	if time.Until(s.noticesUntil) > (noticeBurst-1)*noticeInterval {
		return false
	}
	s.noticesUntil = time.Now().Add(max(time.Until(s.noticesUntil), 0) + noticeInterval)
	return true
}

func (s *status) notifyEnd(summary string) {
	ask.Notify(fmt.Sprintf("Qubicle: run %s has ended", s.id.Label), summary)
	s.runNotify("ended")
}

// runNotify gives an event to the profile's notify command.
func (s *status) runNotify(kind string) {
	run, err := store.Find(s.id.ID)
	if err != nil || len(s.plan.Settings.Notify) == 0 {
		return
	}
	event, _ := json.Marshal(report.NewEvent(kind, report.ListingOf(run))) // it cannot fail
	notify := trusted.Command{Argv: s.plan.Settings.Notify, Project: s.id.Project, Input: append(event, '\n'), Timeout: noticeInterval}
	if _, err := notify.Output(0); err != nil {
		s.console.store(live.EventNotice, []byte("notify: "+err.Error()))
	}
}
