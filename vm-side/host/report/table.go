package report

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
)

// WriteTable writes one line for each run. A column that no run has a value for is left out.
func WriteTable(w io.Writer, listings []Listing, withProject bool) error {
	rows := [][]string{{"RUN", "NAME", "QUBE", "STARTED", "AGE", "LAST OUTPUT", "ACTIVITY", "STATE", "WORK", "CHECK", "SAME AS", "HELD", "REFUSED", "TOKENS", "PROJECT", "COMMAND"}}
	used := make([]bool, len(rows[0]))
	for _, l := range listings {
		var qube, age, lastOutput, held, tokens, project string
		if l.Held != nil && l.HasResult {
			held = strconv.Itoa(*l.Held)
		}
		if l.Tokens > 0 {
			tokens = strconv.FormatInt(l.Tokens, 10)
		}
		if l.State == store.Running {
			qube, age = l.Qube, since(l.Started)
		}
		if l.State == store.Running && !l.Session {
			lastOutput = "none"
		}
		if l.State == store.Running && !l.LastOutput.IsZero() {
			lastOutput = since(l.LastOutput) + " ago"
		}
		if withProject {
			project = untrusted.Name(string(l.Project))
		}
		row := []string{
			l.ID, l.Name, qube, l.Started.Local().Format(TimeLayout), age, lastOutput,
			string(l.Activity), l.Status(), l.Summary(), l.Verdict(), l.SameAs, held, l.Refusals(), tokens, project, untrusted.Clip(untrusted.Shell(l.Command...), 50),
		}
		for i, cell := range row {
			used[i] = used[i] || cell != ""
		}
		rows = append(rows, row)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		var cells []string
		for i, cell := range row {
			if used[i] {
				cells = append(cells, cmp.Or(cell, "-"))
			}
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

// Refusals names the last host that the gateway has refused, and counts its other refusals.
func (l Listing) Refusals() string {
	count := len(l.Denied) + len(l.Refused)
	if len(l.Denied) == 0 {
		return map[bool]string{true: Count(count, "request")}[count > 0]
	}
	text := untrusted.Clip(strings.TrimSuffix(l.Denied[len(l.Denied)-1], ":443"), 30)
	if count > 1 {
		text += fmt.Sprintf(" +%d", count-1)
	}
	return text
}

// since returns the time that has passed, such as 40s, 12m or 3h05m.
func since(then time.Time) string {
	switch passed := max(time.Since(then), 0); {
	case passed < time.Minute:
		return fmt.Sprintf("%ds", passed/time.Second)
	case passed < time.Hour:
		return fmt.Sprintf("%dm", passed/time.Minute)
	default:
		return fmt.Sprintf("%dh%02dm", passed/time.Hour, passed%time.Hour/time.Minute)
	}
}

// Reviewed returns the listings of runs, with their held paths counted.
func Reviewed(ctx context.Context, runs []*store.Run, say Say) []Listing {
	listings := make([]Listing, len(runs))
	var reviewing errgroup.Group
	reviewing.SetLimit(runtime.GOMAXPROCS(0))
	for i, run := range runs {
		listings[i] = ListingOf(run)
		reviewing.Go(func() error {
			held, err := countHeld(ctx, run)
			if err != nil {
				return fmt.Errorf("run %s cannot be reviewed: %w", run.Label(), err)
			}
			listings[i].Held = &held
			return nil
		})
	}
	if err := reviewing.Wait(); err != nil {
		say("%v", err)
	}
	return listings
}

func countHeld(ctx context.Context, run *store.Run) (held int, err error) {
	err = run.Holding(ctx, func() error {
		r, err := Of(ctx, run)
		for _, finding := range r.Findings { // there is at most one for each path
			if finding.Level == review.Held {
				held++
			}
		}
		return err
	})
	return held, err
}
