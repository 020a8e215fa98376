package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/name"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/apply"
	"qubicle/vm-side/links"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/workspace"
)

// projectRuns returns a project's runs, newest first. Every command passes
// through here, so this is where an interrupted apply is rolled back.
func projectRuns(ctx context.Context, project workspace.Project) ([]*runs.Run, error) {
	found, unreadable := runs.List(project.Root)
	if unreadable != nil {
		say("%v", unreadable)
	}
	for _, run := range found {
		if run.Pending == nil {
			continue
		}
		site, err := apply.Open(ctx, run)
		if err != nil {
			return nil, err
		}
		if site.RolledBack {
			say("an interrupted change by run %s was rolled back", run.ID)
		}
		site.Close()
	}
	return found, nil
}

// chooseRun returns the run that args name, or else this project's latest.
// If when is not nil, the latest goes by the time that it returns.
func chooseRun(ctx context.Context, args []string, when func(*runs.Run) time.Time) (*runs.Run, error) {
	if len(args) > 0 {
		run, err := runs.Find(args[0])
		if err == nil {
			_, err = projectRuns(ctx, workspace.Project{Root: string(run.Project)})
		}
		if err != nil {
			return run, err
		}
		return run, run.Reload()
	}
	project, err := workspace.Find(ctx, ".")
	if err != nil {
		return nil, err
	}
	found, err := projectRuns(ctx, project)
	if err != nil {
		return nil, err
	}
	if len(found) == 0 {
		return nil, failure.Hint(fmt.Errorf("%s has no runs", untrusted.Name(project.Root)),
			"qubicle run -- CMD makes one; qubicle list --all shows those of other projects")
	}
	if when == nil {
		return found[0], nil
	}
	return slices.MaxFunc(found, func(a, b *runs.Run) int { return when(a).Compare(when(b)) }), nil
}

// onRun makes cmd a command that takes an optional RUN.
func onRun(cmd *cobra.Command, when func(*runs.Run) time.Time, do func(context.Context, *runs.Run) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.MaximumNArgs(1), completeRuns
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := chooseRun(cmd.Context(), args, when)
		if err != nil {
			return err
		}
		return do(cmd.Context(), run)
	}
	return cmd
}

func completeRuns(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	project, err := workspace.Find(cmd.Context(), ".")
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	found, _ := runs.List(project.Root)
	var choices []string
	for _, run := range found {
		choices = append(choices, run.ID+"\t"+untrusted.Clip(untrusted.Shell(run.Command...), 60))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

func addProfileFlag(cmd *cobra.Command, profile *string) {
	cmd.Flags().StringVar(profile, "profile", config.DefaultProfile, "the `NAME` of a profile in the configuration")
	completeFlag(cmd, "profile", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		c, err := config.Load()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return c.Names(), cobra.ShellCompDirectiveNoFileComp
	})
}

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // a misspelt flag in this program
	}
}

// profileForCalls needs no profile of that name here if the gateway and vault are
// other qubes: there it is only the argument of a call.
func profileForCalls(profileName string, layer config.Layer) (config.Profile, error) {
	c, err := config.Load()
	if err != nil {
		return config.Profile{}, err
	}
	profile, missing := c.Profile(profileName)
	if missing != nil {
		profile, _ = c.Profile(config.DefaultProfile)
		profile.Name = profileName
	}
	if profile.Layer = cmp.Or(layer, profile.Layer); links.InOtherQubes(profile) && name.Profile(profileName) {
		return profile, nil
	}
	return profile, missing
}
