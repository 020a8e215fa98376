package main

import (
	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func undoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "undo [RUN]",
		Short: "Take an applied run out of the project again",
		Long: `Take an applied run out of the project again. Edits made since the apply survive.
After apply --branch, put that branch back, or delete it, if it has not moved.
RUN defaults to the one that was applied last.`,
		Example:           "  qubicle undo\n  qubicle undo 3fa9",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, args []string) error {
			var run *store.Run
			var err error
			if len(args) > 0 {
				run, err = find.Run(cmd.Context(), args, nil)
			} else {
				run, err = find.LastApplied(cmd.Context())
			}
			if err != nil {
				return err
			}
			return run.Holding(cmd.Context(), func() error { return undoRun(run) })
		},
	}
}

func undoRun(run *store.Run) error {
	ctx, release := terminal.UntilSignal(terminal.CatchSignals())
	defer release()
	here, _ := project.Find(ctx, ".") // a run can be named from anywhere
	if join, _, _ := run.LastStep(here.Root); join != nil {
		run.Folder = string(join.Folder)
		if run.Folder != here.Root {
			terminal.Say("the last apply of run %s was to %s", run.ID, untrusted.Name(run.Folder))
		}
	} else {
		apply.ChooseAnyFolder(ctx, run)
	}
	target, err := apply.Open(ctx, run)
	if err != nil {
		return err
	}
	defer target.Close()
	locate.SayRolledBack(target.RolledBack, terminal.Say)
	outcome, err := target.Undo()
	switch files := report.Count(len(outcome.Files), "file"); {
	case err != nil:
		return err
	case len(outcome.Refs) > 0:
		terminal.Say("undid run %s: the branch %s is back where it was", run.ID, untrusted.Name(outcome.Branch))
	case outcome.Branch != "":
		terminal.Say("undid run %s: the branch %s is deleted", run.ID, untrusted.Name(outcome.Branch))
	case run.InWorkingTree():
		terminal.Say("undid the last apply of run %s: %s restored; another undo takes back the one before", run.ID, files)
	default:
		terminal.Say("undid run %s: %s restored", run.ID, files)
	}
	return nil
}
