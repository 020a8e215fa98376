package main

import (
	"github.com/spf13/cobra"

	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/guest/supervisor"
	"qubicle/vm-side/host/terminal"
)

func serveCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "serve SERVICE",
		Short:       "Serve one qrexec call on stdin and stdout",
		Hidden:      true,
		Args:        cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		ValidArgs:   []string{runproto.Service},
		Annotations: map[string]string{passesStatus: "yes"},
		RunE: func(_ *cobra.Command, args []string) error {
			call, err := qrexec.Incoming(args[0])
			if err != nil {
				return err
			}
			conn, err := qrexec.Stdio()
			if err != nil {
				return err
			}
			ctx, release := terminal.UntilSignal(terminal.CatchSignals())
			defer release()
			return supervisor.Serve(ctx, call, conn)
		},
	}
}
