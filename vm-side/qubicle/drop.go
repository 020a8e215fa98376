package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/terminal"
)

func dropCommand() *cobra.Command {
	var age config.Duration
	var all bool
	cmd := &cobra.Command{
		Use:               "drop RUN... | drop --older-than AGE [--all]",
		Short:             "Delete stored runs",
		Long:              "Delete stored runs. The project is not touched, and a dropped run cannot be undone.",
		Example:           "  qubicle drop 3fa9\n  qubicle drop --older-than 30d --all",
		ValidArgsFunction: completeRuns,
		Args: func(_ *cobra.Command, ids []string) error {
			if (len(ids) > 0) == (age > 0) || all && age == 0 {
				return errors.New("name the runs to drop, or give --older-than")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, ids []string) error {
			doomed, err := locate.RunsToDrop(cmd.Context(), ids)
			if age > 0 {
				doomed, err = locate.OldRuns(cmd.Context(), time.Duration(age), all)
			}
			if err != nil {
				return err
			}
			for _, run := range doomed {
				if err := run.Drop(); err != nil {
					return err
				}
			}
			terminal.Say("dropped %s", report.Count(len(doomed), "run"))
			return nil
		},
	}
	cmd.Flags().Var(&age, "older-than", "drop this project's runs that ended longer ago than this")
	cmd.Flags().BoolVar(&all, "all", false, "with --older-than, those of every project")
	return cmd
}
