package main

import (
	"os"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/terminal"
)

func approveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "approve",
		Short: "Answer questions in this terminal",
		Long: `Answer questions about signing, connections and exec --bypass in this terminal,
until Ctrl-C. While it runs, questions come here and not to the desktop.`,
		Example: "  qubicle approve",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			ctx, release := terminal.UntilSignal(terminal.CatchSignals())
			defer release()
			return ask.Approve(ctx, os.Stdout)
		},
	}
}
