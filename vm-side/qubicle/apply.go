package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func applyCommand() *cobra.Command {
	var branch string
	var risky bool
	options := apply.Options{Caution: apply.RefuseHeld}
	cmd := &cobra.Command{
		Use:   "apply [RUN]",
		Short: "Merge a run's changes into the project",
		Long: `Merge a run's changes into the working tree: all of them or none. Your own
edits since the run began survive. The index and HEAD stay as they are.

The exit status is 126 if a held change stops it, and 1 for a conflict.`,
		Example: "  qubicle apply\n  qubicle apply --exclude build/ --exclude .envrc\n  qubicle apply 3fa9 --branch agent/fix-login",
	}
	f := cmd.Flags()
	f.BoolVar(&risky, "accept-risky", false, "apply held changes too")
	f.StringVar(&branch, "branch", "", "store the agent's commits on the new branch `NAME` instead")
	f.StringArrayVar(&options.Exclude, "exclude", nil, "leave out the file or folder `PATH`; may be repeated")
	f.BoolVar(&options.Markers, "markers", false, "write conflict markers instead of refusing a conflict")
	cmd.MarkFlagsMutuallyExclusive("branch", "markers")
	return onRun(cmd, nil, func(_ context.Context, run *store.Run) error {
		if risky {
			options.Caution = apply.AcceptRisky
		}
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		return applyRun(ctx, run, branch, options)
	})
}

func applyRun(ctx context.Context, run *store.Run, branch string, options apply.Options) error {
	site, err := apply.Open(ctx, run)
	if err != nil {
		return err
	}
	defer site.Close()
	locate.SayRolledBack(site.RolledBack)
	var outcome apply.Outcome
	if branch != "" {
		outcome, err = site.Branch(branch, options)
	} else {
		outcome, err = site.Files(options)
	}
	if err != nil {
		return err
	}
	if run.Result.Checkpoint {
		terminal.Say("this is the last checkpoint of run %s, not its final state", run.ID)
	}
	switch {
	case len(outcome.Conflicts) > 0:
		names := make([]string, len(outcome.Conflicts))
		for i, name := range outcome.Conflicts {
			names[i] = untrusted.Name(name)
		}
		return failure.Hint(errors.New("applied run "+run.ID+", with conflicts to resolve in:\n  "+strings.Join(names, "\n  ")),
			"where a file cannot hold markers, your version or the edited one stays; qubicle undo %s takes it all back", run.ID)
	case outcome.Commits > 0 || len(outcome.Refs) > 0:
		terminal.Say("stored %s on the branch %s", report.Count(outcome.Commits, "commit"), untrusted.Name(branch))
		for _, ref := range outcome.Refs {
			terminal.Say("also made %s", untrusted.Name(ref))
		}
	case outcome.Files > 0:
		terminal.Say("applied run %s: %s changed; qubicle undo %[1]s takes it back", run.ID, report.Count(outcome.Files, "file"))
	default:
		terminal.Say("run %s has no changes to apply", run.ID)
	}
	if outcome.Warning != "" {
		terminal.Say("warning: %s", outcome.Warning)
	}
	return nil
}
