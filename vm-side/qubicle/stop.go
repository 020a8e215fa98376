package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
)

func stopCommand() *cobra.Command {
	return onLiveRun(&cobra.Command{
		Use:   "stop [RUN]",
		Short: "End a live run and keep its work",
		Long: `Send the command SIGTERM, and SIGKILL if it has not ended a little later.
Then wait until its work has come back.`,
		Example: "  qubicle stop\n  qubicle stop login",
	}, func(ctx context.Context, client live.Client) error {
		if client.Run.Session {
			return client.StopSession(terminal.Say)
		}
		if err := client.Stop(); errors.Is(err, live.ErrNotLive) {
			terminal.Say("run %s had already ended", client.Run.Label())
		} else if err != nil {
			return err
		}
		return awaitAndSummarize(ctx, client.Run)
	})
}
