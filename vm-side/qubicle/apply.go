package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func applyCommand() *cobra.Command {
	var branch, folder string
	var risky, byHunk bool
	options := apply.Options{Caution: apply.RefuseHeld}
	cmd := &cobra.Command{
		Use:   "apply [RUN] [-- PATH...]",
		Short: "Merge a run's changes into the project",
		Long: `Merge a run's changes into the working tree: all of them or none. Your own
edits since the run began survive. The index and HEAD stay as they are.

With paths or -p, and for a live run or a checkpoint RUN@N, the run is applied in
part. A later apply brings the rest, and undo takes back one step at a time.

Once you have read a diff on a terminal, apply takes only what it showed.

The exit status is 126 if a held or unread change stops it, and 1 for a conflict.`,
		Example: `  qubicle apply
  qubicle apply --dry-run
  qubicle apply -p 3fa9 -- src/
  qubicle apply --exclude build/ --exclude .envrc
  qubicle apply 3fa9 --branch agent/fix-login`,
		Args: cobra.MatchAll(runsThenPaths(1), func(cmd *cobra.Command, args []string) error {
			if _, paths := splitAtDash(cmd, args); len(paths) > 0 && branch != "" {
				return errors.New("--branch stores whole commits, and takes no paths; --exclude leaves a path out")
			}
			if options.Force && branch == "" {
				return errors.New("--force goes with --branch; --markers and --accept-risky are for files")
			}
			return nil
		}),
		ValidArgsFunction: completeRunsThenPaths,
		RunE: func(cmd *cobra.Command, args []string) error {
			var runs []string
			runs, options.Paths = splitAtDash(cmd, args)
			if risky {
				options.Caution = apply.AcceptRisky
			}
			if byHunk {
				options.Chooser = &apply.Chooser{Out: os.Stdout, Colour: terminal.HasColour(), OnTerminal: terminal.Is(os.Stdout), Ask: terminal.Ask}
			}
			return withSnapshot(cmd.Context(), runs, folder, false, func(run *store.Run) error { return applyRun(run, runs, branch, options) })
		},
	}
	f := cmd.Flags()
	f.BoolVar(&risky, "accept-risky", false, "apply held changes too")
	f.StringVar(&branch, "branch", "", "store the agent's commits on the branch `NAME` instead; a later round moves it on")
	f.BoolVar(&options.Force, "force", false, "with --branch, replace commits of a branch that exists")
	f.StringVar(&folder, "to", "", "apply to `FOLDER`, another checkout of the same repository")
	f.StringArrayVar(&options.Exclude, "exclude", nil, "leave out the file or folder `PATH`; may be repeated")
	f.BoolVar(&options.Markers, "markers", false, "write conflict markers instead of refusing a conflict")
	f.BoolVarP(&byHunk, "patch", "p", false, "show each hunk, and ask whether to apply it")
	f.BoolVar(&options.DryRun, "dry-run", false, "list the files that would change, and change nothing")
	for _, flag := range []string{"markers", "patch", "dry-run", "to"} {
		cmd.MarkFlagsMutuallyExclusive("branch", flag)
	}
	return cmd
}

func applyRun(run *store.Run, typed []string, branch string, options apply.Options) error {
	if options.Chooser == nil { // which shows all that it applies
		if err := apply.CheckMeant(run, typed); err != nil {
			return err
		}
	}
	ctx, release := terminal.UntilSignal(terminal.CatchSignals())
	defer release()
	outcome, err := report.Apply(ctx, run, branch, options, terminal.Say)
	if err == nil && options.DryRun {
		return printDryRun(run, outcome)
	}
	return err
}

// printDryRun lists the files that an apply would change, and fails if that apply would.
func printDryRun(run *store.Run, outcome apply.Outcome) error {
	for _, c := range outcome.Files {
		action := "modify"
		switch _, conflicts := slices.BinarySearch(outcome.Conflicts, c.Path); {
		case conflicts:
			action = "conflict"
		case c.OldMode == git.Absent:
			action = "add"
		case c.NewMode == git.Absent:
			action = "delete"
		}
		fmt.Printf("%-8s %s\n", action, untrusted.Name(c.Path))
	}
	terminal.Say("applying run %s would change %s; nothing was changed", run.ID, report.Count(len(outcome.Files), "file"))
	if len(outcome.Conflicts) > 0 {
		return fmt.Errorf("it would leave conflicts in %s", report.Count(len(outcome.Conflicts), "file"))
	}
	return nil
}
