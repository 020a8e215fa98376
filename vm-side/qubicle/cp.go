package main

import (
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/terminal"
	"qubicle/vm-side/private"
)

func cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or folder into or out of a live run",
		Long: `Copy a file or folder into or out of a live run. One of the two is RUN:PATH, or
:PATH for the latest live run. PATH counts from the folder in which the command
started, and may begin with ~/ or /tmp/. Write ./ before a local name that has a colon.
Private files in a folder, such as .env, do not go in unless you name them.

What comes out becomes one new file or folder, under the name that you type.
Nothing is overwritten or merged. Links, held names and repositories are refused.`,
		Example: "  qubicle cp screenshot.png login:/tmp/\n  qubicle cp login:coverage ./coverage-login",
		Args: cobra.MatchAll(cobra.ExactArgs(2), func(_ *cobra.Command, args []string) error {
			if isInRun(args[0]) == isInRun(args[1]) || args[0] == "" || args[1] == "" {
				return errors.New("one of the two must be RUN:PATH, and the other a path on this machine")
			}
			return nil
		}),
		RunE: func(_ *cobra.Command, args []string) error {
			ctx, release := terminal.UntilSignal(terminal.CatchSignals())
			defer release()
			name, path, _ := strings.Cut(args[slices.IndexFunc(args, isInRun)], ":")
			run, err := find.LiveRun(ctx, strings.Fields(name))
			if err != nil {
				return err
			}
			if isInRun(args[0]) {
				return live.Client{Run: run}.CopyOut(ctx, path, args[1])
			}
			leftOut, err := live.Client{Run: run}.CopyIn(ctx, args[0], path)
			if err == nil && len(leftOut) > 0 {
				terminal.Say("%s", private.Describe(leftOut, "another cp"))
			}
			return err
		},
	}
}

// isInRun tells RUN:PATH from a local path as scp does: by a colon before any slash.
func isInRun(arg string) bool {
	name, _, hasColon := strings.Cut(arg, ":")
	return hasColon && !strings.ContainsAny(name, "/ ")
}
