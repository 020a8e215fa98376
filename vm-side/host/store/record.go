package store

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/review"
)

// Format is the version of a run's folder. Adding a field needs no new one.
const Format = 1

// State says how a run stands.
type State string

// The states of a run.
const (
	Running  State = "running"
	Finished State = "finished"
	TimedOut State = "timed-out"
	// Lost means that no final result came. The last checkpoint may have.
	Lost State = "lost"
)

// Record is run.json.
type Record struct {
	Format    int          `json:"format"`
	ID        string       `json:"id"`
	Project   exact.String `json:"project"`
	Command   exact.List   `json:"command"`
	Profile   string       `json:"profile"`
	Layer     string       `json:"layer"`
	Image     exact.String `json:"image,omitempty"`
	NoSandbox bool         `json:"no_sandbox,omitempty"`
	// Timeout is what --timeout said, in this run or in the one that it continues.
	Timeout   time.Duration      `json:"timeout,omitempty"`
	Isolation runproto.Isolation `json:"walls"`
	Continues string             `json:"continues,omitempty"`
	Started   time.Time          `json:"started"`
	Ended     time.Time          `json:"ended,omitzero"`
	State     State              `json:"state"`
	// Denied has the destinations that the guest says the gateway refused.
	Denied   []string `json:"denied,omitempty"`
	ExitCode *int     `json:"exit_code,omitempty"`

	// Sent is what the changes were measured against when the run began.
	Sent runproto.Manifest `json:"sent"`
	// Origin is the tree that the first of a chain of continued runs was sent.
	Origin string `json:"origin,omitempty"`
	// Lineage has the runs of that chain, oldest first.
	Lineage []Ancestor `json:"lineage,omitempty"`
	Result  *Result    `json:"result,omitempty"`

	Applied *Applied `json:"applied,omitempty"`
	Journal
}

// Journal describes a change to the project that has begun and not ended.
type Journal struct {
	Pending *Transition `json:"pending,omitempty"`
	// Staging is set until Pending is about to touch a file of the user's.
	Staging bool `json:"staging,omitempty"`
	// Swapping is Pending, or its rollback, once every new file is staged. From then
	// on a temporary name may hold a file of the user's.
	Swapping *Transition `json:"swapping,omitempty"`
}

// Result is the newest work that came back.
type Result struct {
	quarantine.Work
	review.Totals
	Store    string    `json:"store"`
	Received time.Time `json:"received"`
	// Checkpoint is set if the command was still running.
	Checkpoint bool `json:"checkpoint,omitempty"`
}

// Applied says what apply did: it changed files, or made a branch, or both in turn.
type Applied struct {
	At    time.Time   `json:"at"`
	Files *Transition `json:"files,omitempty"`
	// Tree is what the project now has of the run: its result, less what was excluded.
	Tree string `json:"tree,omitempty"`
	// Base is what the changes were then measured against.
	Base string `json:"base,omitempty"`

	Branch exact.String   `json:"branch,omitempty"`
	Refs   []runproto.Ref `json:"refs,omitempty"`
}

// Transition is a change to the project, as two trees of only the paths concerned.
type Transition struct {
	Before string `json:"before"`
	After  string `json:"after"`
	// Permissions has what a tree cannot hold of the state before.
	Permissions []Permission `json:"permissions,omitempty"`
}

// Permission is the mode of a file, or of a folder if the path ends in a slash.
type Permission struct {
	Path exact.String `json:"path"`
	Mode uint32       `json:"mode"`
}

// plausible reports whether the record has all that every command relies on.
func (r *Record) plausible(id string) bool {
	if r.Format < 1 || r.ID != id || !filepath.IsAbs(string(r.Project)) || r.Started.IsZero() || r.State == "" {
		return false
	}
	return r.Result == nil ||
		r.objectFormat().IsID(r.Sent.Tree) && r.objectFormat().IsID(r.Result.Tree) && strings.HasPrefix(r.Result.Store, resultPrefix)
}

// InWorkingTree reports whether apply has put the run's files into the project.
func (r *Record) InWorkingTree() bool { return r.Applied != nil && r.Applied.Files != nil }

// CheckResult returns an error unless some work has come back.
func (r *Record) CheckResult() error {
	switch {
	case r.Result != nil:
		return nil
	case r.State == Running:
		return failure.Hint(fmt.Errorf("run %s has sent no checkpoint yet", r.ID), "wait for one, or for its end")
	}
	return fmt.Errorf("run %s ended before any work came back", r.ID)
}

// CheckEnded returns an error while the run is live.
func (r *Record) CheckEnded() error {
	if r.State == Running {
		return failure.Hint(errors.New("run "+r.ID+" is still running"), "wait for it, or stop it with Ctrl-C, which keeps its work")
	}
	return nil
}

// Tips returns the agent's HEAD, if it has moved, and its other refs.
func (r *Result) Tips() []string {
	var tips []string
	if r.Head != "" {
		tips = append(tips, r.Head)
	}
	for _, ref := range r.Refs {
		tips = append(tips, ref.ID)
	}
	return tips
}

func (r *Record) objectFormat() git.Format { return git.Format(r.Sent.Format) }
