package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/mux"
	"qubicle/split-ssh/client"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/links"
)

func defaultAgentSocket() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "qubicle", client.SocketName)
	}
	return filepath.Join(xdg.Locks(), client.SocketName)
}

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
			connect, err := vaultConnector(profileName, layer)
			if err != nil {
				return err
			}
			socket, err = filepath.Abs(cmp.Or(socket, defaultAgentSocket()))
			if err != nil {
				return err
			}
			if own := os.Getenv("SSH_AUTH_SOCK"); own != "" && fsutil.Real(own) == fsutil.Real(socket) {
				os.Unsetenv("SSH_AUTH_SOCK") // we are not our own agent
			}
			ctx, release := untilSignal(catchSignals())
			defer release()
			return serveAgentSocket(ctx, socket, connect)
		},
	}
	addProfileFlag(cmd, &profileName)
	cmd.Flags().StringVar(&socket, "socket", "", "serve at `PATH` (default $XDG_RUNTIME_DIR/qubicle/agent.sock)")
	cmd.Flags().Var(&layer, "layer", "qubes to call the vault, or sandbox to use this machine's keys")
	return cmd
}

type connector func(context.Context) (*client.Link, error)

func vaultConnector(profileName string, layer config.Layer) (connector, error) {
	profile, err := profileForCalls(profileName, layer)
	if err != nil {
		return nil, err
	}
	dial := links.ToQubes(profile.Name)
	if !links.InOtherQubes(profile) {
		dial = links.Caller{Profile: profile, Client: "ssh agent", Say: say}.DialVault
	}
	return func(ctx context.Context) (*client.Link, error) {
		conn, err := dial(ctx, vault.SignService.Name, vault.SignService.Version)
		if err != nil {
			return nil, err
		}
		return client.Open(ctx, conn, func(text string) { say("%s", text) })
	}, nil
}

// serveAgentSocket calls the vault when it is first needed, and again after that call has ended.
func serveAgentSocket(ctx context.Context, socket string, connect connector) error {
	if conn, err := net.Dial("unix", socket); err == nil {
		conn.Close()
		return fmt.Errorf("%s is already being served", untrusted.Name(socket))
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(socket) // if it stays, Listen says so
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return err
	}
	syscall.Umask(0o077)
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	defer listener.Close()
	context.AfterFunc(ctx, func() { listener.Close() })
	fmt.Printf("SSH_AUTH_SOCK=%s; export SSH_AUTH_SOCK\n", untrusted.Shell(socket))

	var mu sync.Mutex
	var link *client.Link
	current := func() (_ *client.Link, err error) {
		mu.Lock()
		defer mu.Unlock()
		if link == nil || link.IsClosed() {
			link, err = connect(ctx)
		}
		return link, err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			if errors.Is(err, net.ErrClosed) {
				return nil
			}
			return err
		}
		go func() {
			defer conn.Close()
			link, err := current()
			if err == nil {
				err = link.Relay(ctx, conn)
			}
			if err != nil {
				say("%v", err)
			}
		}()
	}
}

// signingPrograms are the names under which git calls us.
var signingPrograms = map[string]func(client.Dialer, []string) error{
	client.SSHProgram: client.SSHKeygen,
	client.GPGProgram: client.GPG,
}

// actAsSigningProgram uses the socket beside the program, as in a run, or the
// default one. Failing both, it makes a call of its own.
func actAsSigningProgram(program string) int {
	err := signingPrograms[program](func() (io.ReadWriteCloser, error) {
		socket := defaultAgentSocket()
		if filepath.Dir(os.Args[0]) == links.Dir {
			socket = filepath.Join(links.Dir, client.SocketName)
		}
		if conn, err := net.Dial("unix", socket); err == nil {
			_, err = conn.Write([]byte{vault.StreamObject})
			return conn, err
		}
		connect, err := vaultConnector(cmp.Or(os.Getenv("QUBICLE_PROFILE"), config.DefaultProfile), "")
		if err != nil {
			return nil, err
		}
		link, err := connect(context.Background())
		if err != nil {
			return nil, err
		}
		return mux.Open(context.Background(), link.Session, vault.StreamObject)
	}, os.Args[1:])
	if err != nil {
		failure.Print(os.Stderr, program, err.Error())
	}
	return failure.Status(err, 1)
}
