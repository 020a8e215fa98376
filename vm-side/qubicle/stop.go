package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func stopCommand() *cobra.Command {
	return onLiveRuns(&cobra.Command{
		Use:   "stop [RUN|GROUP...]",
		Short: "End live runs and keep their work",
		Long: `Send the command SIGTERM, and SIGKILL if it has not ended a little later.
Then wait until its work has come back.`,
		Example: "  qubicle stop\n  qubicle stop login try",
	}, func(ctx context.Context, runs []*store.Run) (failed error) {
		var stopped []*store.Run
		for _, run := range runs {
			notices, err := live.Client{Run: run}.Stop()
			switch hadEnded := errors.Is(err, live.ErrEnded); {
			case err != nil && (run.Session || !hadEnded):
				failed = errors.Join(failed, err)
			case run.Session:
				run.AwaitResult()
				for _, text := range append(notices, "stopped the session "+run.Name) {
					terminal.Say("%s", text)
				}
			default:
				if hadEnded && len(runs) == 1 {
					terminal.Say("run %s had already ended", run.Label())
				}
				stopped = append(stopped, run)
			}
		}
		if len(stopped) == 0 {
			return failed
		}
		failed = errors.Join(failed, awaitAll(ctx, stopped))
		for _, run := range stopped {
			if run.IsIncomplete() {
				failed = errors.Join(failed, fmt.Errorf("run %s has ended, but not all of its files came back", run.Label()))
			}
		}
		return failed
	})
}
