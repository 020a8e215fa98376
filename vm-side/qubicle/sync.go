package main

import (
	"github.com/spf13/cobra"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/terminal"
)

func syncCommand() *cobra.Command {
	return onLiveRun(&cobra.Command{
		Use:   "sync [RUN]",
		Short: "Merge your newer edits into a live run",
		Long: `Merge the edits that you have made since the run began into its files: all of
them or none. A conflict changes nothing, and names the files. Afterwards diff
and apply show only the agent's work. Your newer commits arrive as edits.`,
		Example: "  qubicle sync\n  qubicle sync login",
	}, func(client live.Client) error {
		files, err := client.Sync()
		if err == nil {
			terminal.Say("synced run %s: %s changed there", client.Run.Label(), report.Count(files, "file"))
		}
		return err
	})
}
