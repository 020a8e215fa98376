package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func listCommand() *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:   "list [RUN|GROUP...]",
		Short: "List this project's runs, newest first, or compare the named ones",
		Long: `List this project's runs, newest first, or compare the named ones. The runs of a
group are ranked: first by their check, and then by the size of their change.`,
		Example:           "  qubicle list\n  qubicle list try\n  qubicle list --all --json",
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, names []string) error {
			if len(names) > 0 {
				named, err := find.LiveRuns(cmd.Context(), names)
				if err != nil {
					return err
				}
				return printRuns(compare(cmd.Context(), isGroup(names, named), named), all, asJSON)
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

// isGroup reports whether the user has named one group, which has these runs.
func isGroup(names []string, runs []*store.Run) bool {
	return len(names) == 1 && runs[0].Group.Name == names[0]
}

func compare(ctx context.Context, ranked bool, runs []*store.Run) []report.Listing {
	listings := report.Reviewed(ctx, runs, terminal.Say)
	if ranked {
		return report.Ranked(listings, runs)
	}
	return listings
}
