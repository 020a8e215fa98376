package main

import (
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/runs"
)

const timeLayout = "2006-01-02 15:04"

func listCommand() *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List this project's runs, newest first",
		Example: "  qubicle list\n  qubicle list --all --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := listRuns(cmd.Context(), all)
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

func printRuns(found []*runs.Run, withProject, asJSON bool) error {
	listings := []listing{}
	for _, run := range found {
		listings = append(listings, listingOf(run))
	}
	if asJSON {
		return untrusted.PrintJSON(os.Stdout, listings)
	}
	if len(listings) == 0 {
		say("no runs yet; qubicle run -- CMD makes one")
		return nil
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(id, started, status, changes, project, command string) {
		if withProject {
			changes += "\t" + project
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", id, started, status, changes, command)
	}
	row("RUN", "STARTED", "STATE", "WORK", "PROJECT", "COMMAND")
	for _, l := range listings {
		row(l.ID, l.Started.Local().Format(timeLayout), l.status(), l.changes(),
			untrusted.Name(string(l.Project)), untrusted.Clip(untrusted.Shell(l.Command...), 50))
	}
	return table.Flush()
}
