package store

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/quarantine"
	"qubicle/vm-side/host/review"
)

// ImportLayer is the layer of a run that no guest has made.
const ImportLayer = "import"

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

// Record is run.json, which only the process that made the run writes.
type Record struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	// Name is the user's name for the run, which a resume takes over.
	Name             string       `json:"name,omitempty"`
	Project          exact.String `json:"project"`
	Command          exact.List   `json:"command"`
	Profile          string       `json:"profile"`
	Layer            string       `json:"layer"`
	Image            exact.String `json:"image,omitempty"`
	NoSandbox        bool         `json:"no_sandbox,omitempty"`
	Devcontainer     bool         `json:"devcontainer,omitempty"`
	DevcontainerName string       `json:"devcontainer_name,omitempty"`
	// Group is set for one of the runs of --count. Index counts them from 1, and a resumed run keeps both.
	Group Group `json:"group,omitzero"`
	Index int   `json:"index,omitempty"`
	// Session is set for a session of qubicle exec.
	Session   bool            `json:"session,omitempty"`
	Workspace runproto.Access `json:"workspace,omitempty"`
	// Timeout is what --timeout said, in this run or in the one that it continues.
	Timeout   time.Duration      `json:"timeout,omitempty"`
	Isolation runproto.Isolation `json:"isolation"`
	Continues string             `json:"continues,omitempty"`
	Started   time.Time          `json:"started"`
	Ended     time.Time          `json:"ended,omitzero"`
	State     State              `json:"state"`
	// Problem says why the run did not end as it should have.
	Problem string `json:"problem,omitempty"`
	// Subfolder is where the command started, relative to Project.
	Subfolder exact.String `json:"subfolder,omitempty"`
	// Keep has the paths of the guest's home that are saved with each checkpoint.
	Keep exact.List `json:"keep,omitempty"`
	// Agent is what --agent said, in this run or in the one that it resumes.
	Agent string `json:"agent,omitempty"`
	// Clean is set if this run, or one that it continues, had --clean.
	Clean bool `json:"clean,omitempty"`
	// SentBytes is what has travelled to a guest on another machine, before its command started.
	SentBytes int64 `json:"sent_bytes,omitempty"`
	// Borrowed has the ignored folders of the project, and the caches below ~/, that the guest could read.
	Borrowed exact.List `json:"borrowed,omitempty"`
	// Resume is the known agent's command that continues its conversation, if there is one.
	Resume exact.List `json:"resume,omitempty"`
	// Published has the ports that are forwarded while the run is live.
	Published []Port `json:"published,omitempty"`
	Usage     *Usage `json:"usage,omitempty"`
	// Denied has the destinations that the guest says the gateway refused.
	Denied   []string `json:"denied,omitempty"`
	ExitCode *int     `json:"exit_code,omitempty"`

	// Trouble says why the work of a live run is not being stored. It has a file of its own.
	Trouble string `json:"-"`
	// Activity is that of a live run, and Checks are its verdicts, oldest first. Checking is set while one is being made. They have files of their own.
	Activity Activity `json:"-"`
	Checks   []Check  `json:"-"`
	Checking bool     `json:"-"`
	// CheckCommand is what --check said, in this run or in the one that it continues.
	CheckCommand exact.List `json:"check,omitempty"`
	// ProfileCheck is the profile's check, as it was at the start.
	ProfileCheck exact.List `json:"profile_check,omitempty"`
	// Memory has where the user keeps each place of the agent's memory, by its path in the kept state.
	Memory map[string]exact.String `json:"memory,omitempty"`
	// ForEditor is set for a run of qubicle acp.
	ForEditor bool `json:"for_editor,omitempty"`
	// NoKeyboard is set if the command's stdin was no terminal.
	NoKeyboard bool `json:"no_keyboard,omitempty"`
	// ConnectTimeout is how long a client waits for a holder that says nothing.
	ConnectTimeout time.Duration `json:"connect_timeout,omitempty"`

	// Repository is the git folder that all checkouts of the project share.
	Repository exact.String `json:"repository,omitempty"`
	// Follows is the ref or the commit whose newer state sync brings. If it is empty, that is whatever is checked out.
	Follows exact.String `json:"follows,omitempty"`
	// Include and Borrow are what those flags named, for this run and for those that it continues.
	Include exact.List `json:"include,omitempty"`
	Borrow  exact.List `json:"borrow,omitempty"`

	// Sent describes the user's side when the run began. Its Tree is what the run's totals are counted from.
	Sent runproto.Manifest `json:"sent"`
	// Origin, Joined and Unmerged complete the Snapshot with which a run continues another.
	Origin   string    `json:"origin,omitempty"`
	Joined   []string  `json:"joined,omitempty"`
	Unmerged *Unmerged `json:"unmerged,omitempty"`
	// Lineage has, for each run that leads to this one, the state from which the next went on.
	Lineage []Point `json:"lineage,omitempty"`
	// Syncs has the snapshots that sync has sent since. A result names its own by a number from 1.
	Syncs  []Snapshot `json:"syncs,omitempty"`
	Result *Result    `json:"result,omitempty"`
	// Checkpoints has some of the results that came before Result, oldest first.
	Checkpoints []*Result `json:"checkpoints,omitempty"`

	Ledger `json:"-"`
}

// Port is a port of the guest that is forwarded to an address of this machine.
type Port struct {
	Address string `json:"address"`
	Guest   uint16 `json:"guest"`
}

// Result is work that came back.
type Result struct {
	quarantine.Work
	review.Totals
	Store    string    `json:"store"`
	Received time.Time `json:"received"`
	// Checkpoint is set if the command was still running.
	Checkpoint bool `json:"checkpoint,omitempty"`
	// Number is the N of RUN@N. It counts from 1.
	Number int `json:"number,omitempty"`
	// Aborted is set if the agent has given up a merge that a sync left to it.
	Aborted bool `json:"aborted,omitempty"`
	// Kept is set if Store has an archive of kept state.
	Kept bool `json:"kept,omitempty"`
}

// plausible reports whether the record has all that every command relies on.
func (r *Record) plausible(id string) bool {
	if r.Format < 1 || r.ID != id || !filepath.IsAbs(string(r.Project)) || r.Started.IsZero() || r.State == "" {
		return false
	}
	return !slices.ContainsFunc(r.Results(), func(result *Result) bool {
		format := r.objectFormat()
		return result == nil || !format.IsID(r.Sent.Tree) || !format.IsID(result.Tree) || !strings.HasPrefix(result.Store, resultPrefix) ||
			result.Sync < 0 || result.Sync > len(r.Syncs)
	})
}

// Label returns what the user calls the run: its name, or else its ID.
func (r *Record) Label() string { return cmp.Or(r.Name, r.ID) }

// DescribeBorrowed lists up to limit of a run's borrowed folders.
func DescribeBorrowed(borrowed []string, limit int) string {
	var names []string
	for _, name := range borrowed[:min(len(borrowed), limit)] {
		names = append(names, untrusted.Name(name))
	}
	if len(borrowed) > limit {
		names = append(names, fmt.Sprintf("and %d more", len(borrowed)-limit))
	}
	return strings.Join(names, ", ")
}

// CheckResult returns an error unless some work has come back.
func (r *Record) CheckResult() error {
	switch {
	case r.Result != nil:
		return nil
	case r.IsCommand():
		return failure.Hint(fmt.Errorf("%s is a command of qubicle exec, whose changes are in the project", r.ID), "git diff shows them, and qubicle undo %s takes them back", r.ID)
	case r.State == Running:
		return failure.Hint(fmt.Errorf("run %s has sent no checkpoint yet", r.ID), "wait for one, or for its end")
	}
	return fmt.Errorf("run %s ended before any work came back", r.ID)
}

// CheckEnded returns an error while the run is live.
func (r *Run) CheckEnded() error {
	if err := r.CheckRelease(); err != nil {
		return err
	} else if r.State == Running {
		return failure.Hint(errors.New("run "+r.ID+" is still running"), "qubicle wait %s waits for it, and qubicle stop %[1]s ends it and keeps its work", r.ID)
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

// Usage is what a run has asked of the gateway's APIs. It is public, as qubicle show --json prints it.
type Usage struct {
	usage.Report
	// Claimed is set if the figures come from the guest, because the gateway is another qube.
	Claimed bool `json:"claimed_by_guest"`
}
