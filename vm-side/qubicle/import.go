package main

import (
	"bufio"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/runner"
	"qubicle/vm-side/host/terminal"
)

func importCommand() *cobra.Command {
	return onProfile(&cobra.Command{
		Use:   "import",
		Short: "Make a run of a patch on stdin, to review and apply",
		Long: `Make a run of a patch on stdin, such as qubicle pipe prints. It passes the same
quarantine and review as any run. Its paths count from the current folder.`,
		Example: "  git archive HEAD | qubicle pipe -- make generate | qubicle import\n  qubicle import <work.patch",
	}, func(_ *cobra.Command, profile config.Profile) error {
		if terminal.Is(os.Stdin) {
			return failure.Hint(errors.New("stdin is a terminal, not a patch"), "qubicle import <FILE")
		}
		// The project is read once the patch begins, which may be hours from now.
		untrustedPatch := bufio.NewReader(os.Stdin)
		if _, err := untrustedPatch.Peek(1); err != nil {
			terminal.Say("the patch is empty: there are no changes, and no run was made")
			return nil // a command that changed nothing has not failed
		}
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		proj, err := find.ProjectToRun(ctx)
		if err != nil {
			return err
		}
		choice := plan.Choice{Options: plan.Options{Argv: []string{"qubicle", "import"}}, Settings: profile, Project: proj}
		run, err := runner.Import(ctx, choice, untrustedPatch, terminal.Open())
		if err == nil {
			_, err = report.Summarize(ctx, run, false, terminal.Say)
		}
		return err
	})
}
