package main

import (
	"context"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
)

func outputCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "output [-f] [RUN]",
		Short: "Print what a run has printed",
		Long: `Print what a run has printed, during or after it. The last 8 to 16 MiB are kept.
On a terminal the output is filtered. Into a pipe or file it is exact.`,
		Example: "  qubicle output\n  qubicle output -f login",
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run ends")
	return onLiveRun(cmd, func(_ context.Context, client live.Client) error {
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		return live.PrintOutput(ctx, client.Run, follow)
	})
}
