package report

import (
	"context"
	"fmt"
	"strings"
	"time"

	"qubicle/vm-side/host/store"
)

// Say prints a message of ours.
type Say func(format string, args ...any)

// Summarize ends a run with what it changed and, unless that is about to be
// applied, what to type next.
func Summarize(ctx context.Context, run *store.Run, applying bool, say Say) (changed bool, err error) {
	r, err := Of(ctx, run)
	if err != nil {
		return false, fmt.Errorf("run %s is stored, but cannot be reviewed: %w", run.ID, err)
	}
	lines := []string{fmt.Sprintf("run %s: %s", r.ID, r.Summary())}
	if r.Checkpoint {
		lines[0] += fmt.Sprintf(" (its last checkpoint, of %s)", run.Result.Received.Format(time.TimeOnly))
	}
	lines = append(lines, r.Remarks(SummaryLines)...)
	switch {
	case len(r.Changes) > 0 && !applying:
		lines = append(lines, fmt.Sprintf("next    qubicle diff %s, then qubicle apply %[1]s", r.ID))
	case r.Files == 0 && r.Commits > 0 && r.NoBranch == "":
		lines = append(lines, fmt.Sprintf("next    qubicle apply %s --branch NAME", r.ID))
	}
	say("%s", strings.Join(lines, "\n"))
	return len(r.Changes) > 0, nil
}
