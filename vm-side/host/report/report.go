// Package report describes runs, as text and as the JSON that scripts rely on.
package report

import (
	"context"
	"fmt"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/memory"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// SummaryLines of each kind keep a summary short. qubicle show has the rest.
const SummaryLines = 8

// Listing is a run as list --json prints it. It is public, unlike store.Record.
type Listing struct {
	ID      string       `json:"id"`
	Name    string       `json:"name,omitempty"`
	Project exact.String `json:"project"`
	// Repository is the project's shared git folder, and Follows the ref or commit on which the run began.
	Repository   exact.String `json:"repository,omitempty"`
	Follows      exact.String `json:"follows,omitempty"`
	Command      exact.List   `json:"command"`
	Profile      string       `json:"profile"`
	Layer        string       `json:"layer"`
	Image        exact.String `json:"image,omitempty"`
	NoSandbox    bool         `json:"no_sandbox,omitempty"`
	Devcontainer bool         `json:"devcontainer,omitempty"`
	// Session is set for a session of qubicle exec, which has no work of its own.
	Session   bool            `json:"session,omitempty"`
	Workspace runproto.Access `json:"workspace,omitempty"`
	runproto.Isolation
	Continues  string       `json:"continues,omitempty"`
	Started    time.Time    `json:"started"`
	Ended      time.Time    `json:"ended,omitzero"`
	State      store.State  `json:"state"`
	ExitCode   *int         `json:"exit_code"`
	Checkpoint bool         `json:"checkpoint"`
	Applied    bool         `json:"applied"`
	Branch     exact.String `json:"branch,omitempty"`
	Commits    int          `json:"commits"`
	review.Totals
	// HasResult is false until work has come back. Until then the counts above are zero, whatever the command has changed.
	HasResult bool `json:"has_result"`
	// Incomplete is set if some of the run's files did not come back.
	Incomplete bool `json:"incomplete,omitempty"`
	// Partial is set if the project has only an earlier state of the run's files.
	Partial bool   `json:"partial,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Trouble says why the work of a live run is not being stored.
	Trouble    string       `json:"trouble,omitempty"`
	LastOutput time.Time    `json:"last_output,omitzero"`
	Published  []store.Port `json:"published,omitempty"`
	Group      string       `json:"group,omitempty"`
	Index      int          `json:"index,omitempty"`
	// Tokens adds up the input and output of all model calls.
	Tokens int64 `json:"tokens,omitempty"`
	// Activity is set for a live run. Denied and Refused have the hosts and the requests that the gateway has refused.
	Activity store.Activity `json:"activity,omitempty"`
	Denied   []string       `json:"denied,omitempty"`
	Refused  []string       `json:"refused,omitempty"`
	// Check is the latest verdict on the current result. Checking is set while another is being made.
	Check    *store.Verdict `json:"check,omitempty"`
	Checking bool           `json:"checking,omitempty"`
	// SameAs names a better-ranked run of the group that has the same files. Only Ranked sets it.
	SameAs string `json:"same_as,omitempty"`
	// Held counts the held paths. Only Reviewed sets it, because it takes a review.
	Held *int `json:"held,omitempty"`
}

// ListingOf describes a run without reading its files.
func ListingOf(run *store.Run) Listing {
	l := Listing{
		ID: run.ID, Project: run.Project, Command: run.Command, Profile: run.Profile, Layer: run.Layer,
		Continues: run.Continues, Started: run.Started, Ended: run.Ended, State: run.State, ExitCode: run.ExitCode,
		Applied: run.InWorkingTree(), Image: run.Image, NoSandbox: run.NoSandbox, Devcontainer: run.Devcontainer, Isolation: run.Isolation,
		Session: run.Session, Workspace: run.Workspace, Name: run.Name, Problem: run.Problem, LastOutput: run.LastOutput(), Published: run.Published,
	}
	l.Repository, l.Follows, l.Trouble = run.Repository, run.Follows, run.Trouble
	l.Group, l.Index = run.Group.Name, run.Index
	l.Activity, l.Denied, l.Checking = run.Activity, run.Denied, run.Checking
	if check := run.Check(); check != nil {
		l.Check = &check.Verdict
	}
	if run.Usage != nil {
		l.Refused = run.Usage.Refused
		for _, model := range run.Usage.Models {
			l.Tokens += model.Input + model.Output
		}
	}
	if run.State == store.Lost && run.ExitCode == nil {
		l.Problem = "the process that held the run was killed, or the machine went down"
	}
	if round := run.LastRound(); round != nil {
		l.Branch = round.Branch
	}
	if run.Result != nil {
		l.HasResult, l.Incomplete = true, run.IsIncomplete()
		l.Checkpoint, l.Commits, l.Totals = run.Result.Checkpoint, run.Result.Commits, run.Result.Totals
		last := run.LastJoin("")
		l.Partial = last != nil && !run.IsSettled()
	}
	return l
}

// ListingsOf is ListingOf for each run. It is never nil.
func ListingsOf(runs []*store.Run) []Listing {
	listings := []Listing{}
	for _, run := range runs {
		listings = append(listings, ListingOf(run))
	}
	return listings
}

// Status says how the run stands, in a few words.
func (l Listing) Status() string {
	words := []string{string(l.State)}
	if l.Session {
		words[0] = "session"
	}
	if l.State == store.Finished && l.ExitCode != nil && *l.ExitCode != 0 {
		words[0] = fmt.Sprintf("exit %d", *l.ExitCode)
	}
	if l.Checkpoint {
		words = append(words, "checkpoint")
	}
	if l.Trouble != "" {
		words = append(words, "NOT SAVED")
	}
	if l.Partial {
		words = append(words, "applied in part")
	} else if l.Applied {
		words = append(words, "applied")
	}
	if l.Branch != "" {
		words = append(words, "branch "+untrusted.Name(string(l.Branch)))
	}
	return strings.Join(words, ", ")
}

// Summary says what is known of the run's work.
func (l Listing) Summary() string {
	switch {
	case l.Session:
		return "in place"
	case !l.HasResult && l.State == store.Running:
		return "no checkpoint yet"
	case !l.HasResult:
		return "nothing came back"
	case l.Incomplete:
		return describeWork(l.Totals, l.Commits) + " in the part that came back"
	}
	return describeWork(l.Totals, l.Commits)
}

// describeWork counts the changed files, lines and commits.
func describeWork(totals review.Totals, commits int) string {
	text := "no changes"
	if totals.Files > 0 {
		text = fmt.Sprintf("%s changed, +%d -%d", Count(totals.Files, "file"), totals.Insertions, totals.Deletions)
	}
	if commits > 0 {
		text += ", " + Count(commits, "commit")
	}
	return text
}

// Count returns a number with a noun, in the plural if need be.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Report is a run as show --json prints it.
type Report struct {
	Listing
	Changes  []review.FileStat `json:"changes"`
	Findings []review.Finding  `json:"findings"`
	LeftOut  []string          `json:"left_out"`
	// Dependencies has the packages that the lock files add or change.
	Dependencies []review.Dependency `json:"dependencies,omitempty"`
	Refs         []runproto.Ref      `json:"refs,omitempty"`
	Usage        *store.Usage        `json:"usage,omitempty"`
	Borrowed     exact.List          `json:"borrowed,omitempty"`
	SentBytes    int64               `json:"sent_bytes,omitempty"`
	// Memory has your files that the agent has notes for.
	Memory exact.List `json:"memory,omitempty"`
	// Unanswered has the messages that the run has ended without answering.
	Unanswered []string `json:"unanswered,omitempty"`
	NoBranch   string   `json:"no_branch,omitempty"`
	// HalfDone is set if the agent is in the middle of a merge or a rebase.
	HalfDone bool `json:"half_done,omitempty"`
	// Checkpoints has what RUN@N can name, oldest first, if the run has any checkpoint.
	Checkpoints []Checkpoint `json:"checkpoints,omitempty"`
}

// Checkpoint is one stored state of a run.
type Checkpoint struct {
	Number int       `json:"number"`
	Time   time.Time `json:"time"`
	// Final is set for the state in which the command ended.
	Final   bool `json:"final,omitempty"`
	Commits int  `json:"commits"`
	review.Totals
}

// Of reviews the run against the project as it is now.
func Of(ctx context.Context, run *store.Run) (Report, error) { return describe(ctx, run, true) }

func describe(ctx context.Context, run *store.Run, withFindings bool) (Report, error) {
	ctx = git.Glance(ctx)
	r := Report{Listing: ListingOf(run), Changes: []review.FileStat{}, Findings: []review.Finding{}, LeftOut: []string{}, Borrowed: run.Borrowed, SentBytes: run.SentBytes, Usage: run.Usage, Unanswered: run.Unanswered()}
	if run.Result == nil {
		return r, nil
	}
	notes, _ := memory.Notes(ctx, run) // qubicle memory reports an archive that cannot be read
	for _, note := range notes {
		r.Memory = append(r.Memory, note.Path)
	}
	r.LeftOut, r.NoBranch, r.HalfDone = append(r.LeftOut, run.Result.LeftOut...), run.Result.NoBranch, run.IsHalfDone()
	r.Refs = run.Result.Refs
	if all := run.Results(); all[0].Checkpoint {
		for _, result := range all {
			r.Checkpoints = append(r.Checkpoints, Checkpoint{result.Number, result.Received, !result.Checkpoint, result.Commits, result.Totals})
		}
	}
	base, err := run.ShownBase(ctx)
	if err != nil || run.Result.Tree == base {
		return r, err
	}
	store := run.Store(ctx)
	changes, err := store.Changes(base, run.Result.Tree)
	if err != nil {
		return r, err
	}
	r.Changes, err = review.Stat(store, base, run.Result.Tree)
	if err != nil {
		return r, err
	}
	r.Totals = review.Sum(r.Changes)
	r.Dependencies, err = review.Dependencies(ctx, store, changes)
	if err != nil || !withFindings {
		return r, err
	}
	// Without the user's files, names and content can still be judged.
	proj := project.Project{Root: store.PackDir(), Subfolder: "."}
	if fsutil.Exists(run.Folder) {
		proj, err = project.At(ctx, run.Folder)
		if err != nil {
			return r, err
		}
	}
	findings, err := run.Review(ctx, proj, store, changes)
	r.Findings = append(r.Findings, findings...)
	return r, err
}

// Remarks returns what deserves a look, with at most limit lines of each kind.
func (r Report) Remarks(limit int) []string {
	kinds := map[string][]string{}
	for _, f := range r.Findings {
		kinds[string(f.Level)] = append(kinds[string(f.Level)], untrusted.Name(string(f.Path))+": "+f.Reason)
	}
	for _, d := range r.Dependencies {
		kinds["package"] = append(kinds["package"], d.String())
	}
	for _, c := range r.Changes {
		if c.Binary && c.Status != "deleted" {
			kinds["binary"] = append(kinds["binary"], untrusted.Name(string(c.Path)))
		}
	}
	if len(r.LeftOut) > 0 {
		names := strings.Join(r.LeftOut[:min(len(r.LeftOut), limit)], ", ")
		if len(r.LeftOut) > limit {
			names += ", …"
		}
		kinds["left"] = []string{"ignored, special or past a limit, so not brought back: " + names}
	}
	for _, destination := range r.Denied {
		kinds["denied"] = append(kinds["denied"], broker.DescribeDenied(destination, r.Profile))
	}
	for _, ref := range r.Refs {
		kinds["aside"] = append(kinds["aside"], ref.Name+": only apply --branch brings it in")
	}
	if r.NoBranch != "" {
		kinds["commits"] = []string{r.NoBranch}
	}
	if r.HalfDone {
		kinds["commits"] = append(kinds["commits"], "the agent is in the middle of a merge or a rebase")
	}
	if len(r.Memory) > 0 {
		kinds["memory"] = []string{fmt.Sprintf("the agent has saved %s for later runs; qubicle memory %s lets you read and keep them", Count(len(r.Memory), "note"), r.ID)}
	}
	for _, text := range r.Unanswered {
		kinds["unsent"] = append(kinds["unsent"], fmt.Sprintf("the agent has not answered %q; show --json has all of it, and s in the ui sends it again", untrusted.Clip(text, 60)))
	}
	r.addUsage(kinds)
	kinds["check"] = r.DescribeCheck(limit)
	var lines []string
	for _, kind := range []string{string(review.Held), string(review.Noted), "package", "binary", "left", "aside", "commits", "denied", "refused", "tools", "model", "memory", "unsent", "check"} {
		for i, line := range kinds[kind] {
			if i == limit && kind != "check" {
				lines = append(lines, fmt.Sprintf("%-7s and %d more: qubicle show %s", kind, len(kinds[kind])-limit, r.ID))
				break
			}
			lines = append(lines, fmt.Sprintf("%-7s %s", kind, line))
		}
	}
	return lines
}
