// Package broker provides the gateway and the vault on the host, for a guest or a
// sandbox that has no other qube to call.
package broker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/runproto"
	"qubicle/qrexec-services/usage"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/trusted"
)

// redialInterval keeps a guest from calling in a loop, which would fill the audit log.
const redialInterval = time.Second

// Caller describes a client of the gateway or the vault, and the profile that this process chose for it.
type Caller struct {
	Profile config.Profile
	// Client names the caller in prompts. Source identifies it for the cool-down after a
	// refusal.
	Client, Source string
	Log            audit.Log
	Person         ask.Person
	// Keyless is for a check. It gets the profile's hosts and registries, and no other key, no vault and no question.
	Keyless bool
	// Servers are the agent's remote MCP servers, by the names of their APIs.
	Servers map[string]gatewayproto.Server
}

// asker gives each service its own cool-down, so that refusing a connection does not block
// a signature.
func (c Caller) asker(service string) asker.Asker {
	return ask.Locally(service+c.Client+c.Source, c.Person)
}

func (c Caller) serveVault(ctx context.Context, conn io.ReadWriteCloser) {
	v := vault.Vault{Profile: c.Profile.ForVault(), Client: c.Client, Ask: c.asker(vault.SignService.Name), Log: c.Log}
	_ = v.ServeSign(ctx, conn) // the client reports a failed call to the user
}

// Broker is the gateway and the vault of one command.
type Broker struct {
	// Used is the sum of all calls to the gateway.
	Used usage.Total

	caller Caller
	setup  gatewayproto.Setup
	// gateways and vaults are the calls to each service. The first also guards unused.
	gateways, vaults calls
	// unused is the gateway that New has started, until the first call takes it.
	unused *gateway
	// commandKey runs a key_command.
	commandKey func(api, rejected string) (string, error)
	locked     *locked
	widened
}

// New returns a Broker, or an error if the profile's gateway table is invalid. The gateway
// also offers those of the agent's APIs whose keys are in this process's environment. The user
// is asked about a new address that is exported beside a key. Close must follow.
func New(ctx context.Context, c Caller, agentAPIs []string) (b *Broker, err error) {
	if c.Keyless {
		c.Profile.Gateway.API, c.Profile.Gateway.Git, c.Profile.Vault.Rules, agentAPIs = nil, nil, nil, nil
	}
	b = &Broker{caller: c, setup: c.setup(agentAPIs)}
	b.locked = &locked{root: c.Person.Project}
	b.commandKey = provider.KeyCommands(c.Profile.Gateway.API, func(argv []string) ([]byte, error) {
		return trusted.Command{Argv: argv, Project: c.Person.Project, Timeout: provider.KeyTimeout}.Output(provider.MaxKey)
	}, func(reason error, details string) {
		c.Person.Say("%s", strings.TrimSpace(fmt.Sprint(reason, "\n", details)))
		_ = c.Log.Decide("call", reason, "profile", c.Profile.Name) // the user has been told
	})
	b.unused, err = b.startGateway()
	if err != nil {
		return nil, err
	}
	for _, api := range b.setup.APIs {
		err := c.checkExported(ctx, api, b.unused.Redirections[api])
		if err == nil && slices.Contains(agentAPIs, api) && len(c.Profile.Gateway.API[api].KeyCommand) > 0 { // while the user is there to unlock it
			_, err = b.commandKey(api, "")
		}
		if err != nil {
			b.Close()
			return nil, err
		}
	}
	return b, nil
}

// Offers reports whether the gateway offers any of these APIs.
func (b *Broker) Offers(apis []string) bool {
	return slices.ContainsFunc(b.setup.APIs, func(api string) bool { return slices.Contains(apis, api) })
}

// Warnings returns what the gateway has to say about a profile.
func Warnings(profile config.Profile) ([]string, error) {
	c := Caller{Profile: profile}
	g, err := (&Broker{caller: c, setup: c.setup(nil)}).startGateway()
	if err != nil {
		return nil, err
	}
	g.close()
	return g.Warnings, nil
}

// Serve serves a stream that a guest has opened. It reports false if the stream is no call
// to the gateway or the vault, or one too many.
func (b *Broker) Serve(ctx context.Context, untrustedKind byte, conn io.ReadWriteCloser) bool {
	switch untrustedKind {
	case runproto.StreamGateway:
		return b.gateways.serve(ctx, func() { b.serveGateway(ctx, conn) })
	case runproto.StreamVault:
		return b.vaults.serve(ctx, func() { b.caller.serveVault(ctx, conn) })
	}
	return false
}

func (b *Broker) serveGateway(ctx context.Context, conn io.ReadWriteCloser) {
	defer conn.Close()
	g, err := b.unused, error(nil)
	b.unused = nil
	if g == nil {
		g, err = b.startGateway()
	}
	if err != nil {
		b.report(fmt.Errorf("the gateway cannot start again: %w", err))
		_ = gatewayproto.Service.Refuse(conn, errors.New("the gateway cannot start again")) // the reason may quote the configuration
		return
	}
	if err := g.serve(ctx, conn); err != nil {
		b.report(err)
	}
}

func (b *Broker) report(err error) {
	b.caller.Person.Say("%v", errors.Join(err, b.caller.Log.Decide("call", err, "profile", b.caller.Profile.Name)))
}

// Close waits until every call has been logged and its prompts withdrawn. The clients must
// have closed their calls already. The Broker serves no call afterwards, and may be nil.
func (b *Broker) Close() {
	if b == nil {
		return
	}
	b.vaults.close()
	if b.gateways.close() && b.unused != nil {
		b.unused.close()
	}
}

// calls are a guest's calls to one service. They are served one at a time.
type calls struct {
	open atomic.Int64

	serving sync.Mutex // guards the fields below
	last    time.Time
	closed  bool
}

// serve allows for one call that waits while the one before it is ending.
func (c *calls) serve(ctx context.Context, serve func()) bool {
	defer c.open.Add(-1)
	if c.open.Add(1) > 2 {
		return false
	}
	c.serving.Lock()
	defer c.serving.Unlock()
	if c.closed {
		return false
	}
	select {
	case <-time.After(time.Until(c.last.Add(redialInterval))):
		c.last = time.Now()
		serve()
	case <-ctx.Done():
	}
	return true
}

// close waits for the call that is being served, and reports whether it is the first to close.
func (c *calls) close() bool {
	c.serving.Lock()
	defer c.serving.Unlock()
	first := !c.closed
	c.closed = true
	return first
}
