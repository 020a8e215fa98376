package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/vm-side/host/store"
)

// Event is something that has happened to a run, as qubicle events --json prints it. It has no free text of a guest's.
type Event struct {
	Time time.Time `json:"time"`
	// Kind is started, working, waiting, approval, denied, checkpoint, check, ended, applied or dropped.
	Kind     string         `json:"event"`
	Run      string         `json:"run"`
	Name     string         `json:"name,omitempty"`
	Project  exact.String   `json:"project"`
	State    store.State    `json:"state"`
	Activity store.Activity `json:"activity,omitempty"`
	ExitCode *int           `json:"exit_code,omitempty"`
	Check    *CheckStatus   `json:"check,omitempty"`
	// Host is set for the kind denied.
	Host string `json:"host,omitempty"`

	detail string
}

// CheckStatus is the part of a verdict that an Event has.
type CheckStatus struct {
	Status int  `json:"status"`
	Passed bool `json:"passed"`
}

// NewEvent describes a run at the moment of an event.
func NewEvent(kind string, l Listing) Event {
	e := Event{Time: time.Now(), Kind: kind, Run: l.ID, Name: l.Name, Project: l.Project, State: l.State, Activity: l.Activity, ExitCode: l.ExitCode}
	if l.Check != nil {
		e.Check = &CheckStatus{l.Check.Status, l.Check.Passed}
	}
	e.detail = map[string]string{"checkpoint": l.Summary(), "check": l.Verdict(), "ended": l.Status() + "; " + l.Summary()}[kind]
	return e
}

func (e Event) String() string {
	return strings.TrimSpace(fmt.Sprintf("%s  %-12s  %-10s  %s", e.Time.Format(time.TimeOnly), cmp.Or(e.Name, e.Run), e.Kind, cmp.Or(e.Host, e.detail)))
}

// Events returns what has happened between two listings of a run. The zero Listing stands for no run.
func Events(before, now Listing) (events []Event) {
	add := func(kind string, happened bool) {
		if happened {
			events = append(events, NewEvent(kind, now))
		}
	}
	if now.ID == "" {
		return []Event{NewEvent("dropped", before)}
	}
	add("started", before.ID == "")
	for _, host := range now.Denied {
		if !slices.Contains(before.Denied, host) {
			add("denied", true)
			events[len(events)-1].Host = host
		}
	}
	add("checkpoint", now.Checkpoint && (now.Totals != before.Totals || now.Commits != before.Commits))
	add(string(now.Activity), now.Activity != "" && now.Activity != before.Activity)
	add("ended", now.State != store.Running && now.State != before.State)
	add("check", now.Check != nil && (before.Check == nil || !now.Check.Time.Equal(before.Check.Time)))
	add("applied", now.Applied && !before.Applied)
	return events
}
