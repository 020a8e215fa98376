package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"qubicle/internal/pathlist"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/terminal"
)

func syncCommand() *cobra.Command {
	var markers bool
	cmd := onLiveRun(&cobra.Command{
		Use:   "sync [RUN]",
		Short: "Merge your newer commits and edits into a live run",
		Long: `Merge the commits and edits that you have made since the run began into its
work: all of them or none. A conflict changes nothing, and names the files.
Afterwards diff and apply show only the agent's work.

It follows the branch on which the run began. If you are on another branch, only
the first one's commits are brought.`,
		Example: "  qubicle sync\n  qubicle sync --markers login",
	}, func(client live.Client) error {
		done, err := client.Sync(markers)
		if err != nil {
			return err
		}
		for _, notice := range done.Notices {
			terminal.Say("%s", notice)
		}
		text := fmt.Sprintf("synced run %s: %s changed there", client.Run.Label(), report.Count(done.Files, "file"))
		if done.NewHead {
			text += ", and it has your commits"
		}
		if len(done.Conflicts) > 0 {
			text += "\ntell the agent to resolve the conflicts in:" + pathlist.Of(done.Conflicts)
		}
		terminal.Say("%s", text)
		return nil
	})
	cmd.Flags().BoolVar(&markers, "markers", false, "give conflicts to the agent instead of refusing them")
	return cmd
}
