package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// diffFlags are the flags and paths of qubicle diff.
type diffFlags struct {
	stat, commits, noPager bool
	paths                  []string
}

func diffCommand() *cobra.Command {
	var f diffFlags
	cmd := &cobra.Command{
		Use:   "diff [RUN [RUN]] [-- PATH...]",
		Short: "Print a run's changes as a git patch, or compare two runs",
		Long: `Print a run's changes as a git patch. Of a live run it takes a fresh snapshot.
RUN@N names an earlier checkpoint. With two runs, print what turns the files of
the first into those of the second.

On a terminal the patch is coloured and paged, and characters that would not
show are escaped. Into a pipe or file it is exact, binary files included.`,
		Example:           "  qubicle diff\n  qubicle diff --stat\n  qubicle diff 3fa9 -- src/\n  qubicle diff 3fa9 77c2\n  qubicle diff 3fa9 >work.patch",
		Args:              runsThenPaths(2),
		ValidArgsFunction: completeRunsThenPaths,
		RunE: func(cmd *cobra.Command, args []string) error {
			var runs []string
			runs, f.paths = splitPaths(cmd, args)
			return withSnapshot(cmd.Context(), runs, func(run *store.Run, _ bool) error {
				if len(runs) < 2 {
					return f.printRun(cmd.Context(), run)
				}
				return withSnapshot(cmd.Context(), runs[1:], func(other *store.Run, _ bool) error { return f.printBoth(cmd.Context(), run, other) })
			})
		},
	}
	cmd.Flags().BoolVar(&f.stat, "stat", false, "print only the files, with counts of lines")
	cmd.Flags().BoolVar(&f.commits, "commits", false, "print each of the agent's commits, which is what apply --branch stores")
	cmd.Flags().BoolVar(&f.noPager, "no-pager", false, "do not start $PAGER")
	return cmd
}

func (f diffFlags) printRun(ctx context.Context, run *store.Run) error {
	if err := run.CheckResult(); err != nil {
		return err
	}
	report.SayIfCheckpoint(run, terminal.Say)
	// A person is reading, and apply must not silently go beyond this.
	if (run.State == store.Running || run.Shown() != 0) && terminal.Is(os.Stderr) {
		if err := run.SetShown(run.Result.Number); err != nil {
			return err
		}
	}
	diff, err := report.Diff(ctx, run, f.commits)
	if err != nil {
		return err
	}
	return f.print(diff, run)
}

func (f diffFlags) printBoth(ctx context.Context, a, b *store.Run) error {
	if f.commits {
		return failure.WithStatus(exitUsage, failure.Hint(errors.New("--commits takes one run"), "leave it out to compare the files of two"))
	}
	if err := cmp.Or(a.CheckResult(), b.CheckResult()); err != nil {
		return err
	}
	diff, err := report.Compare(ctx, a, b, terminal.Say)
	if err != nil {
		return err
	}
	return f.print(diff, a)
}

func (f diffFlags) print(diff review.Diff, run *store.Run) error {
	diff, changed, err := report.Narrow(diff, run, f.paths, terminal.Say)
	if err != nil || !changed {
		return err
	}
	if !terminal.Is(os.Stdout) {
		return diff.WriteExact(os.Stdout, f.stat)
	}
	err = terminal.Page(!f.noPager, func(w io.Writer) error { return diff.WriteEscaped(w, f.stat, terminal.HasColour()) })
	if errors.Is(err, syscall.EPIPE) {
		return nil // the person left the pager
	}
	return err
}
