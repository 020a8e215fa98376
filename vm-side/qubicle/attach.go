package main

import (
	"github.com/spf13/cobra"

	"qubicle/vm-side/host/attach"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
)

func attachCommand() *cobra.Command {
	return onLiveRun(&cobra.Command{
		Use:   "attach [RUN]",
		Short: "Return to the terminal of a live run",
		Long: `Return to the terminal of a live run, and draw its screen again. Any other
terminal that is attached to the run is detached.

Ctrl-] and then d detaches. Closing this terminal leaves the run going too.
If the run ends while you are attached, the exit status is the run's.`,
		Example:     "  qubicle attach\n  qubicle attach login",
		Annotations: map[string]string{passesStatus: "yes"},
	}, func(client live.Client) error {
		return attach.Again(client, terminal.Open(), terminal.CatchSignals())
	})
}
