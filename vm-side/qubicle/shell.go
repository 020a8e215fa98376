package main

import (
	"github.com/spf13/cobra"

	"qubicle/vm-side/host/attach"
	"qubicle/vm-side/host/live"
	"qubicle/vm-side/host/sessions"
	"qubicle/vm-side/host/terminal"
)

func shellCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "shell [RUN] [-- CMD...]",
		Short: "Start a shell or a command in the sandbox of a live run",
		Long: `Start a shell, or CMD, beside the agent. It has the agent's files, environment,
network and confinement. The agent can read what you type there.

The exit statuses are those of qubicle run.`,
		Example:           "  qubicle shell\n  qubicle shell login -- go test ./...",
		Args:              runThenCommand,
		ValidArgsFunction: completeRuns,
		Annotations:       map[string]string{passesStatus: "yes"},
		RunE: func(cmd *cobra.Command, args []string) error {
			named, argv := splitAtDash(cmd, args)
			run, err := find.LiveRun(cmd.Context(), named)
			if err != nil {
				return err
			}
			if run.Session {
				return sessions.Shell(run, argv, terminal.Open())
			}
			return attach.Shell(live.Client{Run: run}, argv, terminal.Open())
		},
	}
}
