package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/vm-side/review"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/terminal"
)

func diffCommand() *cobra.Command {
	var stat, noPager bool
	cmd := &cobra.Command{
		Use:   "diff [RUN]",
		Short: "Print a run's changes as a git patch",
		Long: `Print a run's changes as a git patch.

On a terminal the patch is coloured and paged, and characters that would not
show are escaped. Into a pipe or file it is exact, binary files included.`,
		Example: "  qubicle diff\n  qubicle diff --stat\n  qubicle diff 3fa9 >work.patch",
	}
	cmd.Flags().BoolVar(&stat, "stat", false, "print only the files, with counts of lines")
	cmd.Flags().BoolVar(&noPager, "no-pager", false, "do not start $PAGER")
	return onRun(cmd, func(ctx context.Context, run *runs.Run) error {
		if err := run.CheckResult(); err != nil {
			return err
		}
		if run.Result.Checkpoint {
			say("this is the last checkpoint of run %s, not its final state", run.ID)
		}
		args := []string{"diff-tree", "-r", "--find-renames", run.Sent.Tree, run.Result.Tree, "--patch"}
		if stat {
			args[len(args)-1] = "--stat"
		}
		store := run.Store(ctx)
		if !terminal.Is(os.Stdout) {
			if !stat {
				args = append(args, "--binary")
			}
			// Through us, so that a reader who leaves ends us quietly.
			return store.Run(nil, struct{ io.Writer }{os.Stdout}, args...)
		}
		err := terminal.Page(!noPager, func(w io.Writer) error {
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
