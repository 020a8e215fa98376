package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/apply"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/locate"
	"qubicle/vm-side/host/plan"
	"qubicle/vm-side/host/ports"
	"qubicle/vm-side/host/project"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

// find finds the project and the runs that a command acts on.
var find = locate.Finder{Say: terminal.Say}

// withSnapshot calls do with the run that args name, or the latest, for the checkout at folder if that
// is not empty. It takes a snapshot of a live run first.
func withSnapshot(ctx context.Context, args []string, folder string, onlyReads bool, do func(*store.Run) error) error {
	run, err := find.Run(ctx, args, nil)
	if err == nil && folder != "" {
		err = apply.ChooseFolder(ctx, run, folder)
	}
	if err != nil {
		return err
	}
	return live.Client{Run: run}.WithSnapshot(ctx, onlyReads, func() error { return do(run) })
}

// runsThenPaths checks the arguments of "[RUN...] [-- PATH...]".
func runsThenPaths(maxRuns int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if runs, _ := splitAtDash(cmd, args); len(runs) > maxRuns {
			return fmt.Errorf("paths must follow --: %s %s -- %s", cmd.CommandPath(), untrusted.Shell(runs[0]), untrusted.Shell(runs[1:]...))
		}
		return nil
	}
}

// completeRunsThenPaths completes "[RUN...] [-- PATH...]".
func completeRunsThenPaths(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if slices.Contains(os.Args, "--") { // while completing, cobra adds a dash of its own
		return nil, cobra.ShellCompDirectiveDefault
	}
	return completeRuns(cmd, args, typed)
}

// onLiveRun makes cmd a command that takes an optional RUN, and talks to its holder.
func onLiveRun(cmd *cobra.Command, do func(live.Client) error) *cobra.Command {
	cmd.Args, cmd.ValidArgsFunction = cobra.MaximumNArgs(1), completeRuns
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		run, err := find.LiveRun(cmd.Context(), args)
		if err != nil {
			return err
		}
		return do(live.Client{Run: run})
	}
	return cmd
}

// onLiveRuns is onLiveRun for any number of runs and groups.
func onLiveRuns(cmd *cobra.Command, do func(context.Context, []*store.Run) error) *cobra.Command {
	cmd.ValidArgsFunction = completeRuns
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		runs, err := find.LiveRuns(cmd.Context(), args)
		if err != nil {
			return err
		}
		return do(cmd.Context(), runs)
	}
	return cmd
}

// splitAtDash splits the arguments of "[RUN] [-- CMD]" or "[RUN...] [-- PATH...]".
func splitAtDash(cmd *cobra.Command, args []string) (run, argv []string) {
	if dash := cmd.ArgsLenAtDash(); dash >= 0 {
		return args[:dash], args[dash:]
	}
	return args, nil
}

// runThenCommand checks the arguments of "[RUN] [-- CMD]".
func runThenCommand(cmd *cobra.Command, args []string) error {
	run, argv := splitAtDash(cmd, args)
	if len(run) > 1 {
		return fmt.Errorf("the command must follow --: %s %s -- %s", cmd.CommandPath(), untrusted.Shell(run[0]), untrusted.Shell(run[1:]...))
	}
	if cmd.ArgsLenAtDash() >= 0 {
		return needsCommand(cmd, argv)
	}
	return nil
}

func completeRuns(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	project, err := project.Find(cmd.Context(), ".")
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	found, _, _ := store.List(project.Root)
	var choices []string
	for _, run := range found {
		choices = append(choices, run.Label()+"\t"+untrusted.Clip(untrusted.Shell(run.Command...), 60))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
}

// onProfile makes cmd a command that takes --profile and no arguments.
func onProfile(cmd *cobra.Command, do func(*cobra.Command, config.Profile) error) *cobra.Command {
	var name string
	addProfileFlag(cmd, &name)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		profile, err := plan.LoadProfile(name)
		if err != nil {
			return err
		}
		return do(cmd, profile)
	}
	return cmd
}

func addProfileFlag(cmd *cobra.Command, profile *string) {
	cmd.Flags().StringVar(profile, "profile", "", "the `NAME` of a profile in the configuration; qubicle config shows the one that is used without this")
	completeFlag(cmd, "profile", completeFromConfig((*config.Config).Names))
}

func addWorkspaceFlag(cmd *cobra.Command, access *runproto.Access) {
	cmd.Flags().Var(access, "workspace", "let the command change the project, only read it, or not have it at all")
	completeFlag(cmd, "workspace", cobra.FixedCompletions([]string{"rw", "ro", "none"}, cobra.ShellCompDirectiveNoFileComp))
}

func completeFromConfig(names func(*config.Config) []string) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		c, err := config.Load()
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		return names(c), cobra.ShellCompDirectiveNoFileComp
	}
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

// publishFlag is the value of --publish.
type publishFlag struct{ forwards *[]ports.Forward }

func (f publishFlag) Set(text string) error {
	forward, err := ports.Parse(text)
	if err == nil && !slices.Contains(*f.forwards, forward) {
		*f.forwards = append(*f.forwards, forward)
	}
	return err
}

func (publishFlag) Type() string { return "port" }

func (f publishFlag) String() string {
	if len(*f.forwards) == 0 {
		return ""
	}
	return fmt.Sprint(*f.forwards)
}

// checkFlag is the value of --check.
type checkFlag struct{ argv *exact.List }

func (f checkFlag) Set(line string) error {
	*f.argv = exact.List{"sh", "-c", line}
	return nil
}

func (checkFlag) Type() string { return "command" }

func (f checkFlag) String() string {
	if len(*f.argv) == 0 {
		return ""
	}
	return strings.TrimSpace((*f.argv)[2])
}

// roundsFlag is the value of --rounds.
type roundsFlag int

func (f *roundsFlag) Set(text string) error {
	const most = 1000
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 || n > most {
		return fmt.Errorf("it must be a number from 1 to %d", most)
	}
	*f = roundsFlag(n)
	return nil
}

func (*roundsFlag) Type() string { return "int" }

func (f *roundsFlag) String() string { return strconv.Itoa(int(*f)) }
