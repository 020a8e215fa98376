package main

import (
	"github.com/spf13/cobra"

	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/run"
)

func serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "serve SERVICE",
		Short:       "Serve one qrexec call on stdin and stdout",
		Hidden:      true,
		Args:        cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		ValidArgs:   []string{run.Service},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(_ *cobra.Command, args []string) error {
			if _, err := qrexec.Incoming(args[0]); err != nil {
				return err
			}
			conn, err := qrexec.Stdio()
			if err != nil {
				return err
			}
			ctx, release := untilSignal(catchSignals())
			defer release()
			return run.Serve(ctx, conn)
		},
	}
}
