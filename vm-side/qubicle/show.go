package main

import (
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
)

func showCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:               "show [RUN]",
		Short:             "Show a run: how it ended, what it changed, and what is held or noted",
		Example:           "  qubicle show\n  qubicle show 3fa9 --json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRuns,
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return withSnapshot(cmd.Context(), args, "", true, func(run *store.Run) error {
			r, err := report.Of(cmd.Context(), run)
			if err != nil {
				return err
			}
			if asJSON {
				return untrusted.PrintJSON(os.Stdout, r)
			}
			_, err = os.Stdout.WriteString(r.String())
			return err
		})
	}
	return cmd
}
