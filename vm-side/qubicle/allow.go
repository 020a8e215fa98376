package main

import (
	"slices"

	"github.com/spf13/cobra"

	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func allowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "allow RUN|GROUP HOST...",
		Short: "Let a live run connect to a host",
		Long: `Let a live run connect to HOST until it ends. HOST is written as in allow. This also
answers a question about that host. On Qubes OS only dom0 and the gateway qube decide.`,
		Example:           "  qubicle allow login example.com '*.example.org:8443'",
		Args:              cobra.MinimumNArgs(2),
		ValidArgsFunction: completeRuns,
		RunE: func(cmd *cobra.Command, args []string) error {
			runs, err := find.LiveRuns(cmd.Context(), args[:1])
			if err != nil {
				return err
			}
			if running := slices.DeleteFunc(slices.Clone(runs), func(run *store.Run) bool { return run.State != store.Running }); len(running) > 0 {
				runs = running
			}
			for _, run := range runs {
				for _, host := range args[1:] {
					if err := (live.Client{Run: run}).Allow(host); err != nil {
						return err
					}
					terminal.Say("run %s may now connect to %s", run.Label(), untrusted.Name(host))
				}
			}
			return nil
		},
	}
}
