package main

import (
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/audit"
	"qubicle/vm-side/host/store"
)

func logCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "log [RUN]",
		Short: "Print the audit log: all of it, or the records of one run",
		Long: `Print the audit log of this machine or qube: all of it, or the records of one run.
On Qubes, the vault and the gateway each keep their own.`,
		Example:           "  qubicle log\n  qubicle log 3fa9 --json",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeRuns,
		RunE: func(_ *cobra.Command, args []string) error {
			id := ""
			if len(args) > 0 {
				run, err := store.Find(args[0])
				id = args[0]
				if err == nil {
					id = run.ID
				} else if len(id) != store.IDLength { // a dropped run still has its records
					return err
				}
			}
			return audit.Print(os.Stdout, os.Stderr, "qubicle", id, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON lines")
	return cmd
}
