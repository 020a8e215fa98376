package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"qubicle/internal/exact"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/launch"
	"qubicle/vm-side/links"
	"qubicle/vm-side/review"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/workspace"
)

// summaryLines of each kind keep a summary short. qubicle show has the rest.
const summaryLines = 8

// listing is a run as list --json prints it. It is public, unlike runs.Record.
type listing struct {
	ID        string       `json:"id"`
	Project   exact.String `json:"project"`
	Command   exact.List   `json:"command"`
	Profile   string       `json:"profile"`
	Layer     string       `json:"layer"`
	Image     exact.String `json:"image,omitempty"`
	NoSandbox bool         `json:"no_sandbox,omitempty"`
	launch.Walls
	Continues  string       `json:"continues,omitempty"`
	Started    time.Time    `json:"started"`
	Ended      time.Time    `json:"ended,omitzero"`
	State      runs.State   `json:"state"`
	ExitCode   *int         `json:"exit_code"`
	Checkpoint bool         `json:"checkpoint"`
	Applied    bool         `json:"applied"`
	Branch     exact.String `json:"branch,omitempty"`
	Commits    int          `json:"commits"`
	review.Totals
}

func listingOf(run *runs.Run) listing {
	l := listing{
		ID: run.ID, Project: run.Project, Command: run.Command, Profile: run.Profile, Layer: run.Layer,
		Continues: run.Continues, Started: run.Started, Ended: run.Ended, State: run.State, ExitCode: run.ExitCode,
		Applied: run.InWorkingTree(), Image: run.Image, NoSandbox: run.NoSandbox, Walls: run.Walls,
	}
	if run.Applied != nil {
		l.Branch = run.Applied.Branch
	}
	if run.Result != nil {
		l.Checkpoint, l.Commits, l.Totals = run.Result.Checkpoint, run.Result.Commits, run.Result.Totals
	}
	return l
}

func (l listing) status() string {
	words := []string{string(l.State)}
	if l.State == runs.Finished && l.ExitCode != nil && *l.ExitCode != 0 {
		words[0] = fmt.Sprintf("exit %d", *l.ExitCode)
	}
	if l.Checkpoint {
		words = append(words, "checkpoint")
	}
	if l.Applied {
		words = append(words, "applied")
	}
	if l.Branch != "" {
		words = append(words, "branch "+untrusted.Name(string(l.Branch)))
	}
	return strings.Join(words, ", ")
}

func (l listing) changes() string {
	text := "no changes"
	if l.Files > 0 {
		text = fmt.Sprintf("%s changed, +%d -%d", count(l.Files, "file"), l.Insertions, l.Deletions)
	}
	if l.Commits > 0 {
		text += ", " + count(l.Commits, "commit")
	}
	return text
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// report is a run as show --json prints it.
type report struct {
	listing
	Changes  []review.FileStat `json:"changes"`
	Findings []review.Finding  `json:"findings"`
	LeftOut  []string          `json:"left_out"`
	Refs     []workspace.Ref   `json:"refs,omitempty"`
	Denied   []string          `json:"denied,omitempty"`
	NoBranch string            `json:"no_branch,omitempty"`
}

// reportOf reviews the run against the project as it is now.
func reportOf(ctx context.Context, run *runs.Run) (report, error) {
	r := report{listing: listingOf(run), Changes: []review.FileStat{}, Findings: []review.Finding{}, LeftOut: []string{}, Denied: run.Denied}
	if run.Result == nil {
		return r, nil
	}
	r.LeftOut, r.NoBranch = append(r.LeftOut, run.Result.LeftOut...), run.Result.NoBranch
	r.Refs = run.Result.Refs
	base, err := run.Base(ctx)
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
	// Without the user's files, names and content can still be judged.
	project := workspace.Project{Root: store.PackDir(), Subfolder: "."}
	if fsutil.Exists(string(run.Project)) {
		project, err = workspace.At(ctx, string(run.Project))
		if err != nil {
			return r, err
		}
	}
	findings, err := review.Files(ctx, project, store, changes)
	r.Findings = append(r.Findings, findings...)
	return r, err
}

// remarks returns what deserves a look, with at most limit lines of each kind.
func (r report) remarks(limit int) []string {
	kinds := map[string][]string{}
	for _, f := range r.Findings {
		kinds[string(f.Level)] = append(kinds[string(f.Level)], untrusted.Name(string(f.Path))+": "+f.Reason)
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
		kinds["denied"] = append(kinds["denied"], links.DescribeDenied(destination, r.Profile))
	}
	for _, ref := range r.Refs {
		kinds["aside"] = append(kinds["aside"], ref.Name+": only apply --branch brings it in")
	}
	if r.NoBranch != "" {
		kinds["commits"] = []string{r.NoBranch}
	}
	var lines []string
	for _, kind := range []string{string(review.Held), string(review.Noted), "binary", "left", "aside", "commits", "denied"} {
		for i, line := range kinds[kind] {
			if i == limit {
				lines = append(lines, fmt.Sprintf("%-7s and %d more: qubicle show %s", kind, len(kinds[kind])-limit, r.ID))
				break
			}
			lines = append(lines, fmt.Sprintf("%-7s %s", kind, line))
		}
	}
	return lines
}

// summarize ends a run with what it changed and, unless that is about to be
// applied, what to type next.
func summarize(ctx context.Context, run *runs.Run, applying bool) (changed bool, err error) {
	r, err := reportOf(ctx, run)
	if err != nil {
		return false, fmt.Errorf("run %s is stored, but cannot be reviewed: %w", run.ID, err)
	}
	lines := []string{fmt.Sprintf("run %s: %s", r.ID, r.changes())}
	if r.Checkpoint {
		lines[0] += fmt.Sprintf(" (its last checkpoint, of %s)", run.Result.Received.Format(time.TimeOnly))
	}
	lines = append(lines, r.remarks(summaryLines)...)
	switch {
	case r.Files > 0 && !applying:
		lines = append(lines, fmt.Sprintf("next    qubicle diff %s, then qubicle apply %[1]s", r.ID))
	case r.Files == 0 && r.Commits > 0 && r.NoBranch == "":
		lines = append(lines, fmt.Sprintf("next    qubicle apply %s --branch NAME", r.ID))
	}
	say("%s", strings.Join(lines, "\n"))
	return r.Files > 0, nil
}

func sayDenied(destinations []string, profile string) {
	for _, destination := range destinations {
		say("denied %s", links.DescribeDenied(destination, profile))
	}
}
