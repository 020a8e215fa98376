package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/internal/pathlist"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/git"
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
		Short: "Take an applied run, or a command's changes, out of the project again",
		Long: `Take an applied run, or the changes of a command under qubicle exec, out of the
project again. Edits made since then survive.
After apply --branch, put that branch back, or delete it, if it has not moved.
RUN defaults to the one that was applied last. If a command has changed the
project since then, undo asks which you mean.`,
		Example:           "  qubicle undo\n  qubicle undo 3fa9",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, args []string) error {
			var run *store.Run
			var err error
			if len(args) > 0 {
				run, err = find.Run(cmd.Context(), args, nil)
			} else {
				run, err = chooseLast(cmd.Context())
			}
			if err != nil {
				return err
			}
			return run.Holding(cmd.Context(), func() error { return undoRun(run) })
		},
	}
}

// chooseLast returns the last apply or the last command. Only a person can tell which of the two they mean.
func chooseLast(ctx context.Context) (*store.Run, error) {
	run, command, err := find.LastApplied(ctx)
	if command == nil {
		return run, err
	} else if run == nil {
		return command, nil
	}
	choices := fmt.Sprintf("the command %s, or your apply of run %s", untrusted.Clip(untrusted.Shell(command.Command...), 200), run.Label())
	for terminal.Is(os.Stdin) && terminal.Is(os.Stdout) {
		switch answer, err := terminal.Ask(ctx, "Undo "+choices+" [c,a]? "); {
		case err != nil:
			return nil, errors.New("nothing was undone")
		case answer == "c":
			return command, nil
		case answer == "a":
			return run, nil
		}
	}
	return nil, failure.Hint(errors.New("nothing was undone, because this could mean "+choices), "qubicle undo %s takes back the first, and qubicle undo %s the second", command.ID, run.ID)
}

// undoCommandSteps takes back every step of a command, the last one first.
func undoCommandSteps(run *store.Run, target *apply.Target) error {
	var files []git.Change
	for first := true; first || run.InWorkingTree(); first = false {
		outcome, err := target.Undo()
		if err != nil && !first {
			return fmt.Errorf("only the command's last changes were undone, since for the earlier ones: %w", err)
		} else if err != nil {
			return err
		}
		files = append(files, outcome.Files...)
	}
	paths := git.Paths(files)
	terminal.Say("undid the command %s: %s restored%s", untrusted.Clip(untrusted.Shell(run.Command...), 200), report.Count(len(paths), "file"), pathlist.Of(paths))
	return nil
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
	if run.IsCommand() {
		return undoCommandSteps(run, target)
	}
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
