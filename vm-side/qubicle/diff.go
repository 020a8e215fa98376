package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/vm-side/review"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/terminal"
)

func diffCommand() *cobra.Command {
	var stat, commits, noPager bool
	cmd := &cobra.Command{
		Use:   "diff [RUN]",
		Short: "Print a run's changes as a git patch",
		Long: `Print a run's changes as a git patch.

On a terminal the patch is coloured and paged, and characters that would not
show are escaped. Into a pipe or file it is exact, binary files included.`,
		Example: "  qubicle diff\n  qubicle diff --stat\n  qubicle diff 3fa9 >work.patch",
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "print only the files, with counts of lines")
	cmd.Flags().BoolVar(&commits, "commits", false, "print each of the agent's commits, which is what apply --branch stores")
	cmd.Flags().BoolVar(&noPager, "no-pager", false, "do not start $PAGER")
	return onRun(cmd, nil, func(ctx context.Context, run *runs.Run) error {
		if err := run.CheckResult(); err != nil {
			return err
		}
		if run.Result.Checkpoint {
			say("this is the last checkpoint of run %s, not its final state", run.ID)
		}
		base, err := run.Base(ctx)
		if err != nil {
			return err
		}
		args := []string{"diff-tree", "-r", base, run.Result.Tree}
		if commits {
			if run.Result.Commits == 0 {
				return fmt.Errorf("run %s has no commits", run.ID)
			}
			args = append([]string{"log", "--reverse", "--root", "-m", "--format=fuller", "--no-expand-tabs"}, run.Result.Tips()...)
			if run.Sent.Head != "" {
				args = append(args, "^"+run.Sent.Head)
			}
		}
		form := "--patch"
		if stat {
			form = "--stat"
		}
		args = append(args, "--find-renames", form)
		store := review.Differ(run.Store(ctx))
		if !terminal.Is(os.Stdout) {
			if !stat {
				args = append(args, "--binary")
			}
			// Through us, so that a reader who leaves ends us quietly.
			return store.Run(nil, struct{ io.Writer }{os.Stdout}, args...)
		}
		err = terminal.Page(!noPager, func(w io.Writer) error {
			return store.Configured("core.quotePath", "false").Stream(nil, func(untrustedPatch *bufio.Reader) error {
				return review.Render(w, untrustedPatch, !stat && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb")
			}, args...)
		})
		if errors.Is(err, syscall.EPIPE) {
			return nil // the person left the pager
		}
		return err
	})
}
