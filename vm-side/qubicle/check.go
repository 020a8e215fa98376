package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/failure"
	"qubicle/vm-side/host/check"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func checkCommand() *cobra.Command {
	var request check.Request
	cmd := &cobra.Command{
		Use:   "check [RUN|GROUP] [-- CMD...]",
		Short: "Test a run's work in a fresh guest",
		Long: `Run CMD on the work of RUN, in a fresh guest that has no keys and nothing else that
the agent has touched. Without CMD, it is that of the run's --check, or else the
profile's check. The verdict counts for as long as the work stays the same.

The exit status is that of CMD. For a group it is 0 if any run has passed.`,
		Example:           "  qubicle check\n  qubicle check try -- make test",
		Args:              runThenCommand,
		ValidArgsFunction: completeRuns,
		Annotations:       map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			var named []string
			named, request.Command = splitAtDash(cmd, args)
			ctx, release := terminal.UntilSignal(terminal.CatchSignals())
			defer release()
			if len(named) > 0 && !strings.Contains(named[0], "@") {
				if runs, err := find.LiveRuns(ctx, named); err == nil && isGroup(named, runs) {
					return checkGroup(ctx, request, runs)
				}
			}
			run, err := find.Run(ctx, named, nil)
			if err != nil {
				return err
			}
			verdict, err := checkRun(ctx, request, run)
			if err != nil {
				return err
			}
			if output := run.CheckOutput(verdict); !verdict.Passed && len(output) > 0 {
				fmt.Fprintln(os.Stderr, strings.Join(report.LastLines(output, 30), "\n"))
			}
			terminal.Say("the check of run %s has %s", run.Label(), strings.Join(report.Listing{ID: run.ID, Check: &verdict.Verdict}.DescribeCheck(report.SummaryLines), "\n"))
			return failure.WithStatus(verdict.Status, nil)
		},
	}
	cmd.Flags().StringArrayVar(&request.Env, "env", nil, "pass the variable `NAME[=VALUE]` in; may be repeated")
	return cmd
}

func checkRun(ctx context.Context, request check.Request, run *store.Run) (verdict *store.Check, err error) {
	console := terminal.Open()
	defer terminal.StartMeter(console.Progress, "checking run "+run.Label(), 0).Stop()
	err = live.Client{Run: run}.WithSnapshot(ctx, false, func() (err error) {
		verdict, err = request.Run(ctx, run)
		return err
	})
	return verdict, err
}

// checkGroup checks one run at a time, so that none fails for want of a processor.
func checkGroup(ctx context.Context, request check.Request, runs []*store.Run) error {
	status := 1
	for _, run := range runs {
		if run.Result == nil && run.State != store.Running {
			continue
		} else if verdict, err := checkRun(ctx, request, run); err != nil {
			return err
		} else if verdict.Passed {
			status = 0
		}
	}
	return errors.Join(report.WriteTable(os.Stdout, compare(ctx, true, runs), false), failure.WithStatus(status, nil))
}
