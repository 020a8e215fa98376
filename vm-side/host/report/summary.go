package report

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/store"
)

// Say prints a message of ours.
type Say func(format string, args ...any)

// Summarize ends a run with what it changed and, unless that is about to be
// applied, what to type next.
func Summarize(ctx context.Context, run *store.Run, applying bool, say Say) (changed bool, err error) {
	r, err := describe(ctx, run, !applying) // an apply names what it refuses
	if err != nil {
		return false, fmt.Errorf("run %s is stored, but cannot be reviewed: %w", run.ID, err)
	}
	lines := []string{fmt.Sprintf("run %s: %s", r.ID, r.Summary())}
	if r.Checkpoint {
		lines[0] += fmt.Sprintf(" (its last checkpoint, of %s)", run.Result.Received.Format(time.TimeOnly))
	}
	lines = append(lines, r.Remarks(SummaryLines)...)
	if problem := run.Unapplied().Problem; problem != "" {
		lines = append(lines, "apply   failed: "+problem)
	}
	if run.LacksCheck() && run.ExitCode != nil && *run.ExitCode == 0 {
		lines = append(lines, fmt.Sprintf("check   the work was not checked; qubicle check %s does that", r.ID))
	}
	switch {
	case r.HalfDone:
		lines = append(lines, fmt.Sprintf("next    qubicle resume %s", r.ID))
	case len(r.Changes) > 0 && !applying:
		lines = append(lines, fmt.Sprintf("next    qubicle diff %s, then qubicle apply %[1]s", r.ID))
	case r.Files == 0 && r.Commits > 0 && r.NoBranch == "":
		lines = append(lines, fmt.Sprintf("next    qubicle apply %s --branch NAME", r.ID))
	}
	say("%s", strings.Join(lines, "\n"))
	return len(r.Changes) > 0, nil
}

// WriteOutput writes what the run has printed, and says the messages that nobody was there to see.
func WriteOutput(ctx context.Context, run *store.Run, follow bool, stdout, stderr io.Writer, say Say) error {
	return run.ReadOutput(ctx, map[bool]time.Duration{true: 50 * time.Millisecond}[follow], func(kind byte, untrustedData []byte) (err error) {
		switch kind {
		case runproto.PacketStdout:
			_, err = stdout.Write(untrustedData)
		case runproto.PacketStderr:
			_, err = stderr.Write(untrustedData)
		default:
			say("%s", untrustedData)
		}
		return err
	}, func() { say("earlier output is no longer stored") })
}

// Ended says how a run that the user has waited for has ended.
func Ended(ctx context.Context, run *store.Run, say Say) error {
	if err := run.AwaitEnd(); err != nil {
		return err
	}
	if problem := ListingOf(run).Problem; problem != "" {
		say("%s", problem)
	}
	_, err := Summarize(ctx, run, run.IsWhollyApplied(), say)
	return err
}
