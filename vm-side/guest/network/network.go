// Package network gives a command its two ways out, the gateway and the vault. It
// makes one call to each, and turns what they offer into the command's environment,
// files and listening sockets. It enforces nothing: the two services do.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"qubicle/qrexec-services/gateway"
	"qubicle/split-ssh/client"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/guest/network/proxy"
	"qubicle/vm-side/sandbox/launch"
)

// maxConnections bounds what a command can make us hold for each socket.
const maxConnections = 1024

// Network are the calls of one command.
type Network struct {
	proxy *proxy.Proxy
	vault *client.Link
	say   func(string)
	// handlers serve the listeners that Equip asked for, in order.
	handlers  []func(context.Context, net.Conn)
	listeners []net.Listener
}

// Connect makes both calls. One that fails means no network or no keys, said once.
func Connect(ctx context.Context, dial launch.Dialer, say func(string)) launch.Services {
	l := &Network{say: say}
	var calls sync.WaitGroup
	calls.Go(func() {
		conn, err := dial(ctx, gateway.Service.Name, gateway.Service.Version)
		if err == nil {
			l.proxy, err = proxy.Open(ctx, conn)
		}
		l.report("no network", err)
		if err == nil && len(l.proxy.APIs) > 0 && !slices.Contains(l.proxy.Features, gateway.FeatureMethods) {
			say("the gateway allows more than model calls with its API keys; update qubicle in its template")
		}
	})
	conn, err := dial(ctx, vault.SignService.Name, vault.SignService.Version)
	if err == nil {
		l.vault, err = client.Open(ctx, conn, say)
	}
	l.report("no keys", err)
	calls.Wait()
	return l
}

func (l *Network) report(lack string, err error) {
	if err != nil && !errors.Is(err, launch.ErrNotConfigured) {
		l.say(fmt.Sprintf("%s for this run: %v", lack, err))
	}
}

// Serve serves the listeners that Equip asked for, until Close.
func (l *Network) Serve(ctx context.Context, listeners []net.Listener) {
	l.listeners = listeners
	for i, listener := range listeners {
		go func() {
			slots := make(chan struct{}, maxConnections)
			for {
				slots <- struct{}{}
				conn, err := listener.Accept()
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err != nil { // out of descriptors, most likely
					<-slots
					time.Sleep(100 * time.Millisecond)
					continue
				}
				go func() {
					l.handlers[i](ctx, conn)
					<-slots
				}()
			}
		}()
	}
}

// Denied returns the destinations that the gateway refused.
func (l *Network) Denied() []string {
	if l.proxy == nil {
		return nil
	}
	return l.proxy.Denied()
}

// Close ends both calls, and every grant with them.
func (l *Network) Close() {
	for _, listener := range l.listeners {
		listener.Close()
	}
	if l.proxy != nil {
		l.proxy.Close()
	}
	if l.vault != nil {
		l.vault.Close()
	}
}
