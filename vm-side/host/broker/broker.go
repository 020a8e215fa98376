// Package broker serves the gateway and the vault on the host, for a guest or a
// sandbox that has no other qube to call.
package broker

import (
	"context"
	"crypto/rand"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/gateway/budget"
	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/usage"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/host/ask"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/sandbox/launch"
)

// Caller describes a client of a gateway or vault that runs in this process, and the
// profile that this process chose for it.
type Caller struct {
	Profile config.Profile
	// Client names the caller in prompts. Source identifies it for the cool-down after a
	// refusal.
	Client, Source string
	Log            audit.Log
	Say            func(format string, args ...any)
}

// asker gives each service its own cool-down, so that refusing a connection does not block
// a signature.
func (c Caller) asker(service string) asker.Asker {
	return ask.Locally(service+c.Client+c.Source, c.Say)
}

func (c Caller) serveVault(ctx context.Context, _ string, conn io.ReadWriteCloser) {
	v := vault.Vault{Profile: c.Profile.ForVault(), Client: c.Client, Ask: c.asker(vault.SignService.Name), Log: c.Log}
	_ = v.ServeSign(ctx, conn) // the client reports a failed call to the user
}

// DialVault is a launch.Dialer that serves only the vault.
func (c Caller) DialVault(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
	return dialInProcess(ctx, service, version, c.serveVault)
}

// localBudgetLife is longer than a run on this machine is expected to stay idle.
const localBudgetLife = 30 * 24 * time.Hour

// Broker is the gateway and the vault of one command, in this process.
type Broker struct {
	// Used is the sum of all calls to the gateway.
	Used usage.Total

	caller  Caller
	gateway *gateway.Gateway
	// serving is read-locked by each call.
	serving sync.RWMutex
}

// New returns a Broker, or an error if the profile's gateway table is invalid. The gateway
// also offers those of the agent's APIs whose keys are in this process's environment. The user
// is asked about a new address that is exported beside a key.
func New(ctx context.Context, c Caller, agent config.Agent) (*Broker, error) {
	apis := map[string]config.API{}
	for _, name := range agent.APIs {
		if gateway.FindExported(name, os.Getenv).KeyVariable != "" {
			apis[name] = config.API{}
		}
	}
	maps.Copy(apis, c.Profile.Gateway.API)
	c.Profile.Gateway.API = apis
	g, err := gateway.New(c.Profile, os.Getenv)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(apis)) {
		c.sayUnfollowed(gateway.FindExported(name, os.Getenv), apis[name])
	}
	for _, redirection := range g.Redirections() {
		if err := c.confirm(ctx, redirection); err != nil {
			return nil, err
		}
	}
	g.Client, g.Ask, g.Log = c.Client, c.asker(gateway.Service.Name), c.Log
	b := &Broker{caller: c, gateway: g}
	g.Run, g.OnUsage = budget.Run{Name: rand.Text(), Kept: localBudgetLife}, b.Used.Add
	return b, nil
}

// Serve serves one call to the gateway or the vault.
func (b *Broker) Serve(ctx context.Context, service string, conn io.ReadWriteCloser) {
	b.serving.RLock()
	defer b.serving.RUnlock()
	if service == gateway.Service.Name {
		_ = b.gateway.ForAnotherCall().Serve(ctx, conn) // the client reports a failed call to the user
	} else {
		b.caller.serveVault(ctx, service, conn)
	}
}

// Close waits until every call has been logged and its prompts withdrawn. The clients must
// have closed their calls already. The Broker serves no call afterwards.
func (b *Broker) Close() {
	if b != nil {
		b.serving.Lock()
	}
}

// Dial is a launch.Dialer that serves the call in this process.
func (b *Broker) Dial(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
	if service == vault.SignService.Name && len(b.caller.Profile.Vault.Rules) == 0 {
		return nil, launch.ErrNotConfigured
	}
	return dialInProcess(ctx, service, version, b.Serve)
}

func dialInProcess(ctx context.Context, service string, version int, serve func(context.Context, string, io.ReadWriteCloser)) (io.ReadWriteCloser, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), service)
	go serve(ctx, service, os.NewFile(uintptr(pair[1]), service))
	return ours, qrexec.Greet(ours, service, version)
}

// InOtherQubes reports whether the profile's gateway and vault are other qubes.
func InOtherQubes(profile config.Profile) bool {
	return backend.Choose(profile).OtherQubes
}
