package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/layer"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/report"
	"qubicle/vm-side/host/setupcache"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/sandbox/container"
	"qubicle/vm-side/shelf"
)

func dropCommand() *cobra.Command {
	var age config.Duration
	var all, caches, applied bool
	cmd := &cobra.Command{
		Use:               "drop RUN|GROUP... | drop [--older-than AGE] [--applied] [--all] | drop --caches [--all]",
		Short:             "Delete stored runs, or what makes runs start quickly",
		Long:              "Delete stored runs. The project is not touched, and a dropped run cannot be undone.\nSo of a group, the runs that are applied stay.",
		Example:           "  qubicle drop 3fa9\n  qubicle drop --older-than 30d --all\n  qubicle drop --caches",
		ValidArgsFunction: completeRuns,
		Args: func(_ *cobra.Command, ids []string) error {
			if (len(ids) > 0) == (age > 0 || caches || applied) || all && len(ids) > 0 {
				return errors.New("name the runs to drop, or give --older-than, --applied or --caches")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, ids []string) error {
			if caches {
				if err := dropCaches(cmd.Context(), all); err != nil || age == 0 && !applied {
					return err
				}
			}
			doomed, err := find.RunsToDrop(cmd.Context(), ids)
			if age > 0 || applied {
				doomed, err = find.OldRuns(cmd.Context(), time.Duration(age), all)
			}
			if applied {
				doomed = locate.Applied(doomed)
			}
			if err != nil {
				return err
			}
			for _, run := range doomed {
				if err := run.Drop(); err != nil {
					return err
				}
			}
			if err := dropShelves(doomed); err != nil {
				return err
			}
			terminal.Say("dropped %s", report.Count(len(doomed), "run"))
			for _, kind := range backend.Layers {
				if kind.Sweep == nil || !slices.ContainsFunc(doomed, func(run *store.Run) bool { return run.Layer == string(kind.Name) }) {
					continue
				}
				if _, err := kind.Sweep(); err != nil { // a run that crashed may have left its guest
					terminal.Say("%v", err)
				}
			}
			return nil
		},
	}
	cmd.Flags().Var(&age, "older-than", "drop this project's runs that ended longer ago than this")
	cmd.Flags().BoolVar(&caches, "caches", false, "drop this project's stored setup results, built images, shared checkouts and private layers")
	cmd.Flags().BoolVar(&applied, "applied", false, "drop this project's runs whose work is wholly applied")
	cmd.Flags().BoolVar(&all, "all", false, "with --older-than, --applied or --caches, those of every project")
	return cmd
}

// dropShelves leaves no copy of a project that has no run any more.
func dropShelves(dropped []*store.Run) error {
	seen := map[exact.String]bool{"": true}
	for _, run := range dropped {
		if seen[run.Project] {
			continue
		}
		seen[run.Project] = true
		if others, _, err := store.List(string(run.Project)); err == nil && len(others) == 0 {
			if _, err := shelf.Drop(string(run.Project)); err != nil {
				return err
			}
		}
	}
	return nil
}

func dropCaches(ctx context.Context, everywhere bool) (err error) {
	var here project.Project
	if !everywhere {
		here, err = find.Project(ctx)
		if err != nil {
			return err
		}
	}
	results, resultsErr := setupcache.Drop(here.Root)
	workspaces, err := shelf.Drop(here.Root)
	layers, inUse, layersErr := layer.Drop(here.Root, 0)
	if err := errors.Join(resultsErr, err, layersErr); err != nil {
		return err
	}
	// Each project's next run loads its own again, if its archive is still stored.
	if images := (container.Engine{}).DropBuilt(ctx, ""); images > 0 {
		terminal.Say("removed %s from Podman", report.Count(images, "built image"))
	}
	if inUse > 0 {
		terminal.Say("kept %s that a command or a session is using", report.Count(inUse, "private layer"))
	}
	if layers > 0 {
		terminal.Say("dropped %s of exec, with the changes to ignored paths", report.Count(layers, "private layer"))
	}
	terminal.Say("dropped %s and %s", report.Count(results, "setup result"), report.Count(workspaces, "shared checkout"))
	return nil
}
