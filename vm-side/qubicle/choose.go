package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/apply"
	"qubicle/vm-side/inplace"
	"qubicle/vm-side/links"
	"qubicle/vm-side/runs"
	"qubicle/vm-side/workspace"
)

// recoverAround finishes what killed commands have left in the projects at, above
// and below dir. An empty dir stands for every project.
func recoverAround(ctx context.Context, dir string) error {
	err := inplace.Recover(cmp.Or(dir, "/"), func(root string, planted []string) {
		if err := reportPlanted("a command that was killed left held paths in "+untrusted.Name(root), root, planted); err != nil {
			say("%v", err)
		}
	})
	if err != nil {
		return err
	}
	rolledBack, err := apply.Recover(ctx, dir)
	sayRolledBack(rolledBack)
	return err
}

func sayRolledBack(ids []string) {
	for _, id := range ids {
		say("an interrupted change by run %s was rolled back", id)
	}
}

// openProject returns the project around the current folder, after recovering it.
// Every command that uses that project starts here.
func openProject(ctx context.Context) (workspace.Project, error) {
	project, err := workspace.Find(ctx, ".")
	if err == nil {
		err = recoverAround(ctx, project.Root)
	}
	if err == nil && project.Distrusted != nil { // recovery may have settled the doubt, or found the cure
		project, err = workspace.Find(ctx, ".")
	}
	if err == nil && project.Distrusted != nil {
		say("a git repository here is treated as plain files, because %v", project.Distrusted)
	}
	return project, err
}

// listRuns returns the runs of the current project or of all, newest first.
func listRuns(ctx context.Context, everywhere bool) ([]*runs.Run, error) {
	var project workspace.Project
	var err error
	if everywhere {
		err = recoverAround(ctx, "")
	} else {
		project, err = openProject(ctx)
	}
	if err != nil {
		return nil, err
	}
	found, unreadable, err := runs.List(project.Root)
	for _, u := range unreadable {
		say("%v", u)
	}
	return found, err
}

// chooseRun returns the run that args name, or else this project's latest.
// If when is not nil, the latest goes by the time that it returns.
func chooseRun(ctx context.Context, args []string, when func(*runs.Run) time.Time) (*runs.Run, error) {
	if len(args) > 0 {
		run, err := runs.Find(args[0])
		if err == nil {
			err = recoverAround(ctx, string(run.Project))
		}
		if err != nil {
			return run, err
		}
		return run, run.Reload()
	}
	project, err := openProject(ctx)
	if err != nil {
		return nil, err
	}
	if when == nil {
		when = func(run *runs.Run) time.Time { return run.Started }
	}
	run, err := runs.Latest(project.Root, when)
	if run == nil && err == nil {
		err = failure.Hint(fmt.Errorf("%s has no runs", untrusted.Name(project.Root)),
			"qubicle run -- CMD makes one; qubicle list --all shows those of other projects")
	}
	return run, err
}

// onRun makes cmd a command that takes an optional RUN.
func onRun(cmd *cobra.Command, when func(*runs.Run) time.Time, do func(context.Context, *runs.Run) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.MaximumNArgs(1), completeRuns
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := chooseRun(cmd.Context(), args, when)
		if err != nil {
			return err
		}
		release, err := run.Hold()
		if err != nil {
			return err
		}
		defer release()
		return run.Explain(cmd.Context(), do(cmd.Context(), run))
	}
	return cmd
}

func completeRuns(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	project, err := workspace.Find(cmd.Context(), ".")
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	found, _, _ := runs.List(project.Root)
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
	profile.Layer = cmp.Or(layer, profile.Layer)
	if links.InOtherQubes(profile) && syntax.IsProfile(profileName) {
		return profile, nil
	}
	return profile, missing
}
