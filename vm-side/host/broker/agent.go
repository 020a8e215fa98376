package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/qrexec"
	"qubicle/split-ssh/client"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// DefaultAgentSocket returns the path on which qubicle ssh-agent listens by default.
func DefaultAgentSocket() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "qubicle", client.SocketName)
	}
	return filepath.Join(xdg.Locks(), client.SocketName)
}

// Connector calls the vault.
type Connector func(context.Context) (*client.Link, error)

// VaultConnector returns a way to call the profile's vault, in another qube or in this process.
func VaultConnector(profileName string, layer config.Layer, say func(format string, args ...any)) (Connector, error) {
	profile, err := ProfileForCalls(profileName, layer)
	if err != nil {
		return nil, err
	}
	dial := launch.DialQubes(profile.Name)
	if !backend.Choose(profile).OtherQubes {
		dial = Caller{Profile: profile, Client: "ssh agent", Person: ask.AtTerminal(say)}.dialVault
	}
	return func(ctx context.Context) (*client.Link, error) {
		conn, err := dial(ctx, vault.SignService.Name, vault.SignService.Version)
		if err != nil {
			return nil, err
		}
		return client.Open(ctx, conn, func(text string) { say("%s", text) })
	}, nil
}

// dialVault is a launch.Dialer that serves the vault in this process.
func (c Caller) dialVault(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
	ours, theirs, err := sandbox.SocketPair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	go c.serveVault(ctx, theirs)
	return ours, qrexec.Greet(ours, service, version)
}

// ListenAsAgent makes the socket of an SSH agent, in place of one that nobody serves.
func ListenAsAgent(socket string) (net.Listener, error) {
	if conn, err := net.Dial("unix", socket); err == nil {
		conn.Close()
		return nil, failure.Hint(fmt.Errorf("%s is already being served", untrusted.Name(socket)),
			"set SSH_AUTH_SOCK to that path, or stop the agent that listens there")
	}
	if info, err := os.Lstat(socket); err == nil && info.Mode().Type() == os.ModeSocket {
		_ = os.Remove(socket) // if this fails, Listen reports the error
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o700); err != nil {
		return nil, err
	}
	return net.Listen("unix", socket)
}

// ServeAgent serves an SSH agent until ctx ends, and closes listener. It calls the vault for
// the first connection, and calls again whenever the previous call has ended.
func ServeAgent(ctx context.Context, listener net.Listener, connect Connector, say func(format string, args ...any)) error {
	defer listener.Close()
	context.AfterFunc(ctx, func() { listener.Close() })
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
