package main

import (
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func diffCommand() *cobra.Command {
	var stat, commits, noPager bool
	cmd := &cobra.Command{
		Use:   "diff [RUN]",
		Short: "Print a run's changes as a git patch",
		Long: `Print a run's changes as a git patch. Of a live run it takes a fresh snapshot.
RUN@N names an earlier checkpoint.

On a terminal the patch is coloured and paged, and characters that would not
show are escaped. Into a pipe or file it is exact, binary files included.`,
		Example: "  qubicle diff\n  qubicle diff --stat\n  qubicle diff 3fa9 >work.patch",
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "print only the files, with counts of lines")
	cmd.Flags().BoolVar(&commits, "commits", false, "print each of the agent's commits, which is what apply --branch stores")
	cmd.Flags().BoolVar(&noPager, "no-pager", false, "do not start $PAGER")
	return onSnapshot(cmd, func(ctx context.Context, run *store.Run, _ bool) error {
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
		diff, err := report.Diff(ctx, run, commits)
		if err != nil {
			return err
		}
		if !terminal.Is(os.Stdout) {
			return diff.WriteExact(os.Stdout, stat)
		}
		err = terminal.Page(!noPager, func(w io.Writer) error {
			return diff.WriteEscaped(w, stat, os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
		})
		if errors.Is(err, syscall.EPIPE) {
			return nil // the person left the pager
		}
		return err
	})
}
