// Package network connects a command to the gateway and the vault, which are its only
// network access. It keeps one call to each open, and turns their offers into the command's
// environment, files and listening sockets. It enforces nothing: the two services do.
package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"qubicle/internal/accept"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/redial"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/split-ssh/client"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/git"
	"qubicle/vm-side/guest/network/proxy"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// maxConnections limits the open connections on each listening socket.
const maxConnections = 1024

// errNoVault is for a call that nobody expects to be answered.
var errNoVault = errors.New("the profile has no rule for the vault")

// Network holds one command's calls to the gateway and the vault.
type Network struct {
	proxy *proxy.Proxy
	vault *redial.Redialer[*client.Link]
	// keys are those that the vault offered first.
	keys []vault.Key
	// cancel ends a call that is still being made.
	cancel context.CancelFunc
	notify func(string)
	// handlers serve the listeners that ConfigureJob requested, in the same order.
	handlers []func(context.Context, net.Conn)
	sockets  []io.Closer
	// sharesProxy is set if another Network owns the call to the gateway.
	sharesProxy bool
}

// Connect calls the gateway and the vault. If a call fails, it prints one notice, and the
// command runs without a network or without keys.
func Connect(ctx context.Context, dial launch.Dialer, notify func(string)) *Network {
	ctx, cancel := context.WithCancel(ctx)
	n := &Network{notify: notify, cancel: cancel}
	var calls sync.WaitGroup
	calls.Go(func() {
		var err error
		n.proxy, err = proxy.Open(ctx, func() (io.ReadWriteCloser, error) {
			return dial(ctx, gatewayproto.Service.Name, gatewayproto.Service.Version)
		})
		n.report(runproto.NoNetwork, err)
		if err != nil {
			return
		}
		for _, warning := range n.proxy.Warnings {
			notify("warning: " + untrusted.Line(warning))
		}
	})
	signing, first, err := redial.New(func() (*client.Link, error) {
		conn, err := dial(ctx, vault.SignService.Name, vault.SignService.Version)
		if err != nil {
			return nil, err
		}
		return client.Open(ctx, conn, notify)
	})
	if err == nil {
		n.vault, n.keys = signing, first.Keys
	}
	n.report(runproto.NoKeys, err)
	calls.Wait()
	return n
}

func (n *Network) report(lack string, err error) {
	if err != nil && !errors.Is(err, errNoVault) {
		n.notify(lack + err.Error())
	}
}

// Serve serves the sockets that ConfigureJob requested, until Close.
func (n *Network) Serve(ctx context.Context, process *sandbox.Process) error {
	files, handlers := process.Listeners, n.handlers
	if n.proxy != nil {
		n.proxy.Local.Store(process)
	}
	if len(process.Redirected) > 0 {
		defer process.Redirected[1].Close()
		queries, err := net.FilePacketConn(process.Redirected[1])
		if err != nil {
			return err
		}
		n.sockets = append(n.sockets, queries)
		go n.proxy.ServeQueries(queries)
		files, handlers = append(slices.Clip(files), process.Redirected[0]), append(handlers, n.proxy.ServeRedirected)
	}
	for i, file := range files {
		listener, err := net.FileListener(file)
		file.Close()
		if err != nil {
			return err
		}
		n.sockets = append(n.sockets, listener)
		go accept.Each(listener, maxConnections, func(conn net.Conn) { handlers[i](ctx, conn) })
	}
	return nil
}

// HasNetwork reports whether the gateway has answered.
func (n *Network) HasNetwork() bool { return n.proxy != nil }

// Remotes returns git's configuration for those of the remotes that the gateway has rules for.
func (n *Network) Remotes(remotes []runproto.Remote) (settings []string) {
	for _, remote := range remotes {
		section := fmt.Sprintf("remote %q.", remote.Name)
		if n.proxy == nil || slices.Contains(settings, section+"url") {
			continue
		}
		if i := slices.IndexFunc(n.proxy.Repositories, func(address string) bool { return git.RepositoryDigest(address) == remote.Digest }); i >= 0 {
			settings = append(settings, section+"url", n.proxy.Repositories[i], section+"fetch", "+refs/heads/*:refs/remotes/"+remote.Name+"/*")
		}
	}
	if settings != nil { // a resumed run's branch has forgotten its upstream
		settings = append(settings, "push.autoSetupRemote", "true")
	}
	return settings
}

// Usage returns the gateway's report, once the command has ended.
func (n *Network) Usage() usage.Report {
	if n.proxy == nil {
		return usage.Report{}
	}
	return n.proxy.Usage()
}

// UsageSoFar is Usage while the command runs. It also reports whether a model call is in progress.
func (n *Network) UsageSoFar() (_ usage.Report, isCalling bool) {
	if n.proxy == nil {
		return usage.Report{}, false
	}
	return n.proxy.UsageSoFar()
}

// Offline returns the Network of a command that may call neither service.
func Offline(notify func(string)) *Network { return &Network{notify: notify, cancel: func() {}} }

// WithoutVault returns services for another command, which share the call to the gateway.
func (n *Network) WithoutVault() *Network {
	return &Network{proxy: n.proxy, sharesProxy: true, notify: n.notify, cancel: func() {}}
}

// Signs reports whether the key that git is given may sign commits, and tags.
func (n *Network) Signs() (commits, tags bool) {
	uses := client.GitKey(n.keys).Uses
	commits, tags = slices.Contains(uses, syntax.UseCommit), slices.Contains(uses, syntax.UseTag)
	blind := !commits && !tags && slices.Contains(uses, syntax.UseGitBlind)
	return commits || blind, tags || blind
}

// Denied returns the destinations that the gateway refused.
func (n *Network) Denied() []string {
	if n.proxy == nil {
		return nil
	}
	return n.proxy.Denied()
}

// Close ends both calls, and every grant with them.
func (n *Network) Close() {
	n.cancel()
	for _, socket := range n.sockets {
		socket.Close()
	}
	if n.proxy != nil && !n.sharesProxy {
		n.proxy.Close()
	}
	if n.vault != nil {
		n.vault.Close()
	}
}
