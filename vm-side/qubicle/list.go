package main

import (
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func listCommand() *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List this project's runs, newest first",
		Example: "  qubicle list\n  qubicle list --all --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := locate.Runs(cmd.Context(), all)
			if err != nil {
				return err
			}
			return printRuns(found, all, asJSON)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "list the runs of every project")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printRuns(found []*store.Run, withProject, asJSON bool) error {
	listings := []report.Listing{}
	for _, run := range found {
		listings = append(listings, report.ListingOf(run))
	}
	if asJSON {
		return untrusted.PrintJSON(os.Stdout, listings)
	}
	if len(listings) == 0 {
		terminal.Say("no runs yet; qubicle run -- CMD makes one")
		return nil
	}
	return report.WriteTable(os.Stdout, listings, withProject)
}
