package main

import (
	"context"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func waitCommand() *cobra.Command {
	return onLiveRun(&cobra.Command{
		Use:         "wait [RUN]",
		Short:       "Wait for a run to end, and exit with its status",
		Example:     "  qubicle wait login && qubicle diff login",
		Annotations: map[string]string{passesStatus: "yes"},
	}, func(ctx context.Context, client live.Client) error {
		run := client.Run
		if run.Session {
			return run.SessionError()
		}
		if err := awaitAndSummarize(ctx, run); err != nil {
			return err
		}
		if run.ExitCode == nil {
			return failure.WithStatus(failure.Internal, nil)
		}
		return failure.WithStatus(*run.ExitCode, nil)
	})
}

func awaitAndSummarize(ctx context.Context, run *store.Run) error {
	if err := run.AwaitEnd(); err != nil {
		return err
	}
	if problem := report.ListingOf(run).Problem; problem != "" {
		terminal.Say("%s", problem)
	}
	_, err := report.Summarize(ctx, run, run.InWorkingTree() && !run.Applied.Partial, terminal.Say)
	return err
}
