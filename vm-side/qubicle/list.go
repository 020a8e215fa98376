package main

import (
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/terminal"
)

func listCommand() *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:               "list [RUN|GROUP...]",
		Short:             "List this project's runs, newest first, or compare the named ones",
		Example:           "  qubicle list\n  qubicle list try\n  qubicle list --all --json",
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) > 0 {
				named, err := find.LiveRuns(cmd.Context(), names)
				if err != nil {
					return err
				}
				return printRuns(report.Reviewed(cmd.Context(), named, terminal.Say), all, asJSON)
			}
			found, err := find.Runs(cmd.Context(), all)
			if err != nil {
				return err
			}
			return printRuns(report.ListingsOf(found), all, asJSON)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "list the runs of every project")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printRuns(listings []report.Listing, withProject, asJSON bool) error {
	if asJSON {
		return untrusted.PrintJSON(os.Stdout, listings)
	}
	if len(listings) == 0 {
		terminal.Say("no runs yet; qubicle run -- CMD makes one")
		return nil
	}
	return report.WriteTable(os.Stdout, listings, withProject)
}
