package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/inplace"
	"qubicle/vm-side/host/mcpserver"
	"qubicle/vm-side/host/store"
	"qubicle/vm-side/host/terminal"
)

func mcpCommand() *cobra.Command {
	server := mcpserver.Server{}
	cmd := onProfile(&cobra.Command{
		Use:   "mcp",
		Short: "Serve sandboxed commands and runs to an agent on this machine",
		Long: `Serve the Model Context Protocol on stdin and stdout. The agent can run commands
in a session, start runs, and read their state, output and diff. It cannot
apply a run or leave the sandbox, and it cannot choose the project or the profile.`,
		Example: "  claude mcp add qubicle -- qubicle mcp\n  codex mcp add qubicle -- qubicle mcp --profile web",
	}, func(cmd *cobra.Command, profile config.Profile) error {
		project, err := find.ProjectToRun(cmd.Context())
		if err := cmp.Or(err, store.CheckName(server.Session)); err != nil {
			return err
		}
		if err := os.Chdir(project.Root); err != nil { // the tools' paths count from there
			return err
		}
		os.Setenv("PATH", inplace.SearchPath(project, runproto.ReadWrite)) // we run git here, and the agent can write the project
		server.Root, server.Profile = project.Root, profile.Name
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		return server.Serve(ctx)
	})
	cmd.Flags().StringVar(&server.Session, "session", "mcp", "the `NAME` of the session in which commands run")
	return cmd
}
