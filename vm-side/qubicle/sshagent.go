package main

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/terminal"
)

func sshAgentCommand() *cobra.Command {
	var profileName, socket string
	var layer config.Layer
	cmd := &cobra.Command{
		Use:   "ssh-agent",
		Short: "Serve an SSH_AUTH_SOCK whose keys stay in the vault",
		Long: `Serve a socket for SSH_AUTH_SOCK, until stopped. In a qube, requests go to the
vault. Elsewhere the profile's rules stand in front of your own agent.

Git's signing programs, qubicle-ssh-keygen and qubicle-gpg, use the default
socket when it is served, so that "For this run" covers a whole rebase.`,
		Example: "  qubicle ssh-agent &\n  export SSH_AUTH_SOCK=$XDG_RUNTIME_DIR/qubicle/agent.sock",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			connect, err := broker.VaultConnector(profileName, layer)
			if err != nil {
				return err
			}
			socket, err = filepath.Abs(cmp.Or(socket, broker.DefaultAgentSocket()))
			if err != nil {
				return err
			}
			if own := os.Getenv("SSH_AUTH_SOCK"); own != "" && fsutil.Real(own) == fsutil.Real(socket) {
				os.Unsetenv("SSH_AUTH_SOCK") // we are not our own agent
			}
			ctx, release := terminal.UntilSignal(terminal.CatchSignals())
			defer release()
			return broker.ServeAgentSocket(ctx, socket, connect)
		},
	}
	addProfileFlag(cmd, &profileName)
	cmd.Flags().StringVar(&socket, "socket", "", "serve at `PATH` (default $XDG_RUNTIME_DIR/qubicle/agent.sock)")
	cmd.Flags().Var(layerFlag{&layer}, "layer", "qubes to call the vault, or sandbox to use this machine's keys")
	return cmd
}
