package main

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func waitCommand() *cobra.Command {
	return onLiveRuns(&cobra.Command{
		Use:         "wait [RUN|GROUP...]",
		Short:       "Wait for runs to end, and exit with their status",
		Long:        "Wait for runs and their checks to end. The exit status is that of the first one\nthat did not succeed, or 0.",
		Example:     "  qubicle wait login && qubicle diff login\n  qubicle wait try",
		Annotations: map[string]string{passesStatus: "yes"},
	}, func(ctx context.Context, runs []*store.Run) error {
		for _, run := range runs {
			if run.Session {
				return run.SessionError()
			}
		}
		if err := awaitAll(ctx, runs); err != nil {
			return err
		}
		for _, run := range runs {
			if status := run.Status(); status != 0 {
				return failure.WithStatus(status, nil)
			}
		}
		return nil
	})
}

// awaitAll ends with the summary of one run, or with a comparison of several.
func awaitAll(ctx context.Context, runs []*store.Run) error {
	console := terminal.Open()
	var failed error
	for _, run := range runs {
		failed = errors.Join(failed, live.Client{Run: run}.Await(func(event live.Event) {
			if event.Kind == live.EventProgress && len(runs) == 1 {
				event.Show(console)
			}
		}))
	}
	console.Progress("")
	if failed != nil {
		return failed
	} else if len(runs) == 1 {
		return report.Ended(ctx, runs[0], terminal.Say)
	}
	for _, run := range runs {
		if err := run.AwaitEnd(); err != nil {
			return err
		}
	}
	return report.WriteTable(os.Stderr, compare(ctx, runs[0].Index > 0 && !slices.ContainsFunc(runs, func(run *store.Run) bool { return run.Group.Name != runs[0].Group.Name }), runs), false)
}
