package main

import (
	"github.com/spf13/cobra"

	"qubicle/vm-side/host/ui"
)

func uiCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Watch, answer and review all your runs from one screen",
		Long: `Show the runs, with those that need you first, and the screen of the selected one.
From there you can answer questions, send messages, read and comment on a diff,
check, apply, stop and resume. ? lists the keys.`,
		Example: "  qubicle ui\n  qubicle ui --all",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			here, err := find.Project(cmd.Context())
			if err != nil {
				return err
			}
			return ui.Run(cmd.Context(), here, all)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "start with the runs of every project")
	return cmd
}
