package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/scratch"
)

// diffFlags are the flags and paths of qubicle diff.
type diffFlags struct {
	stat, commits, noPager, tool, unread bool
	folder                               string
	paths                                []string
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
			runs, f.paths = splitAtDash(cmd, args)
			return withSnapshot(cmd.Context(), runs, f.folder, true, func(run *store.Run) error {
				if len(runs) < 2 {
					return f.printRun(cmd.Context(), run)
				}
				return withSnapshot(cmd.Context(), runs[1:], "", true, func(other *store.Run) error { return f.printBoth(cmd.Context(), run, other) })
			})
		},
	}
	cmd.Flags().BoolVar(&f.stat, "stat", false, "print only the files, with counts of lines")
	cmd.Flags().BoolVar(&f.commits, "commits", false, "print each of the agent's commits, which is what apply --branch stores")
	cmd.Flags().BoolVar(&f.noPager, "no-pager", false, "do not start $PAGER")
	cmd.Flags().BoolVar(&f.tool, "tool", false, "show each file in your git difftool, except the held ones")
	cmd.Flags().StringVar(&f.folder, "to", "", "print what apply --to `FOLDER` would change")
	cmd.Flags().BoolVar(&f.unread, "unread", false, "print only what has changed since you last read the diff")
	cmd.MarkFlagsMutuallyExclusive("tool", "unread")
	cmd.MarkFlagsMutuallyExclusive("commits", "unread")
	cmd.MarkFlagsMutuallyExclusive("tool", "stat")
	cmd.MarkFlagsMutuallyExclusive("tool", "commits")
	return cmd
}

func (f diffFlags) printRun(ctx context.Context, run *store.Run) error {
	if err := run.CheckResult(); err != nil {
		return err
	}
	report.SayIfCheckpoint(run, terminal.Say)
	diff, err := report.Diff(ctx, run, f.commits)
	if err != nil {
		return err
	}
	if f.tool {
		return report.ShowInTool(ctx, run, diff, f.paths, terminal.Say)
	}
	changes := diff.Changes()
	if f.unread {
		folder, err := scratch.New()
		if err != nil {
			return err
		}
		defer folder.Remove()
		diff, _, err = report.Unread(ctx, run, diff, folder.Path("git"))
		if err != nil {
			return err
		}
	}
	diff, read, err := f.print(diff, run)
	switch {
	case err != nil || !read:
		return err
	case !f.commits:
		return run.RecordReading(func(r *store.Reading) {
			r.Saw(changes, diff.Covers)
			if len(f.paths) == 0 {
				r.Checkpoint = run.Result.Number
			}
		})
	case len(f.paths) == 0:
		return report.RecordCommits(ctx, run, diff)
	}
	return nil
}

func (f diffFlags) printBoth(ctx context.Context, a, b *store.Run) error {
	if f.commits {
		return failure.WithStatus(exitUsage, failure.Hint(errors.New("--commits takes one run"), "leave it out to compare the files of two"))
	} else if f.tool || f.unread {
		return failure.WithStatus(exitUsage, failure.Hint(errors.New(map[bool]string{true: "--tool", false: "--unread"}[f.tool]+" takes one run"), "leave it out to compare two"))
	}
	if err := cmp.Or(a.CheckResult(), b.CheckResult()); err != nil {
		return err
	}
	diff, err := report.Compare(ctx, a, b, terminal.Say)
	if err != nil {
		return err
	}
	diff, read, err := f.print(diff, a, b)
	if err != nil || !read {
		return err
	}
	if hidesText, err := diff.MayHideText(); err != nil || hidesText {
		return err
	}
	return b.RecordReading(func(r *store.Reading) { r.SawComparison(a.Reading(), diff.Changes(), diff.Covers) })
}

// print prints the part of a diff of runs that the flags select, and returns that part. It
// reports whether a person was shown its whole patch.
func (f diffFlags) print(diff review.Diff, runs ...*store.Run) (_ review.Diff, read bool, err error) {
	diff, changed, err := report.Narrow(diff, runs[0], f.paths, terminal.Say)
	if err != nil {
		return diff, false, err
	}
	watched := terminal.Is(os.Stdout) || f.isPipedByHand() && !slices.ContainsFunc(runs, func(run *store.Run) bool { return run.Reading() != nil })
	if watched { // from now on apply takes only what was shown, even if this process is killed
		for _, run := range runs {
			if err := run.RecordReading(func(*store.Reading) {}); err != nil {
				return diff, false, err
			}
		}
	}
	switch {
	case !changed:
		return diff, false, nil
	case !terminal.Is(os.Stdout):
		err = diff.WriteExact(os.Stdout, f.stat)
	default:
		err = terminal.Page(!f.noPager, func(w io.Writer) error { return diff.WriteEscaped(w, f.stat, terminal.HasColour()) })
	}
	if errors.Is(err, syscall.EPIPE) { // the person left the pager
		return diff, false, nil
	}
	return diff, watched && !f.stat, err
}

// isPipedByHand reports whether a person has piped the patch into another program. Only an interactive
// shell gives a pipeline its own process group. The program may be a pager, so apply should take no
// more than this. It may also be wc, so this must not add to what a person has read before.
func (f diffFlags) isPipedByHand() bool {
	info, err := os.Stdout.Stat()
	return err == nil && info.Mode()&os.ModeNamedPipe != 0 && !f.stat && syscall.Getpgrp() == os.Getpid() && ask.HasTerminal()
}
