package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
)

// onRun makes cmd a command that takes an optional RUN.
func onRun(cmd *cobra.Command, when func(*store.Run) time.Time, do func(context.Context, *store.Run) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.MaximumNArgs(1), completeRuns
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := locate.Run(cmd.Context(), args, when)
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
	project, err := project.Find(cmd.Context(), ".")
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	found, _, _ := store.List(project.Root)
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

// layerFlag is the value of --layer.
type layerFlag struct{ layer *config.Layer }

func (f layerFlag) Set(text string) error {
	*f.layer = config.Layer(text)
	return f.layer.Check(backend.Choices())
}

func (layerFlag) Type() string { return "layer" }

func (f layerFlag) String() string { return string(*f.layer) }
