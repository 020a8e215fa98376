package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/mux"
	"qubicle/split-ssh/client"
	"qubicle/split-ssh/vault"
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
			connect, err := broker.VaultConnector(profileName, layer, terminal.Say)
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
			syscall.Umask(0o077)
			listener, err := broker.ListenAsAgent(socket)
			if err != nil {
				return err
			}
			fmt.Printf("SSH_AUTH_SOCK=%s; export SSH_AUTH_SOCK\n", untrusted.Shell(socket))
			return broker.ServeAgent(ctx, listener, connect, terminal.Say)
		},
	}
	addProfileFlag(cmd, &profileName)
	cmd.Flags().StringVar(&socket, "socket", "", "serve at `PATH` (default $XDG_RUNTIME_DIR/qubicle/agent.sock)")
	cmd.Flags().Var(layerFlag{&layer}, "layer", "qubes to call the vault, or sandbox to use this machine's keys")
	return cmd
}

// dialSigner is for git's signing programs. Without the agent's socket, it calls the vault directly.
func dialSigner() (io.ReadWriteCloser, error) {
	if conn, err := client.DialAgent(broker.DefaultAgentSocket()); err == nil {
		return conn, nil
	}
	connect, err := broker.VaultConnector("", "", terminal.Say)
	if err != nil {
		return nil, err
	}
	link, err := connect(context.Background())
	if err != nil {
		return nil, err
	}
	return mux.Open(context.Background(), link.Session, vault.StreamObject)
}
