package report

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/store"
)

// WriteTable writes one line for each run. A column that no run has a value for is left out.
func WriteTable(w io.Writer, listings []Listing, withProject bool) error {
	rows := [][]string{{"RUN", "NAME", "STARTED", "AGE", "LAST OUTPUT", "STATE", "WORK", "PROJECT", "COMMAND"}}
	used := make([]bool, len(rows[0]))
	for _, l := range listings {
		var age, lastOutput, project string
		if l.State == store.Running {
			age = since(l.Started)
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
			l.ID, l.Name, l.Started.Local().Format(TimeLayout), age, lastOutput,
			l.Status(), l.Summary(), project, untrusted.Clip(untrusted.Shell(l.Command...), 50),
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
