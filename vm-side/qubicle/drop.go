package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/vm-side/runs"
)

func dropCommand() *cobra.Command {
	var age config.Duration
	var all bool
	cmd := &cobra.Command{
		Use:               "drop RUN... | drop --older-than AGE [--all]",
		Short:             "Delete stored runs",
		Long:              "Delete stored runs. The project is not touched, and a dropped run cannot be undone.",
		Example:           "  qubicle drop 3fa9\n  qubicle drop --older-than 30d --all",
		ValidArgsFunction: completeRuns,
		Args: func(_ *cobra.Command, ids []string) error {
			if (len(ids) > 0) == (age > 0) || all && age == 0 {
				return errors.New("name the runs to drop, or give --older-than")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, ids []string) error {
			doomed, err := namedRuns(cmd.Context(), ids)
			if age > 0 {
				doomed, err = oldRuns(cmd.Context(), time.Duration(age), all)
			}
			if err != nil {
				return err
			}
			for _, run := range doomed {
				if err := run.Drop(); err != nil {
					return err
				}
			}
			say("dropped %s", count(len(doomed), "run"))
			return nil
		},
	}
	cmd.Flags().Var(&age, "older-than", "drop this project's runs that ended longer ago than this")
	cmd.Flags().BoolVar(&all, "all", false, "with --older-than, those of every project")
	return cmd
}

// namedRuns also returns runs that are damaged, which is the way to be rid of them.
func namedRuns(ctx context.Context, ids []string) ([]*runs.Run, error) {
	var named []*runs.Run
	for _, id := range ids {
		run, err := runs.Find(id)
		if run == nil {
			return nil, err
		}
		if err == nil && run.Pending != nil {
			err = recoverAround(ctx, string(run.Project))
			if err != nil && !errors.Is(err, runs.ErrDamaged) {
				return nil, err
			}
			if run.Reload() == nil && run.Pending != nil {
				say("warning: an interrupted change by run %s cannot be rolled back. %s", run.ID, runs.HalfApplied(string(run.Project)))
			}
		}
		if err := run.CheckEnded(); err != nil {
			return nil, err
		}
		named = append(named, run)
	}
	return named, nil
}

func oldRuns(ctx context.Context, age time.Duration, everywhere bool) ([]*runs.Run, error) {
	found, err := listRuns(ctx, everywhere)
	return slices.DeleteFunc(found, func(run *runs.Run) bool {
		return run.State == runs.Running || run.Pending != nil || time.Since(run.Started) < age || time.Since(run.Ended) < age
	}), err
}
