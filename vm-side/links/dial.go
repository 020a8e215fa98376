package links

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/qrexec-services/gateway"
	"qubicle/qrexec-services/qrexec"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/agents"
	"qubicle/vm-side/ask"
)

// Dialer calls the gateway or the vault, and greets it.
type Dialer func(ctx context.Context, service string, version int) (io.ReadWriteCloser, error)

// InOtherQubes reports whether the profile's gateway and vault are other qubes.
func InOtherQubes(profile config.Profile) bool {
	return profile.Layer == config.Qubes || profile.Layer == config.Auto && qrexec.InQube()
}

// qubePatience is time for a gateway or vault that is halted to boot.
const qubePatience = time.Minute

// ToQubes leaves it to dom0's policy which qubes answer.
func ToQubes(profile string) Dialer {
	return func(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
		client, err := qrexec.Dial("@default", qrexec.Call{Service: service, Argument: profile})
		if err != nil {
			return nil, err
		}
		if err := client.Greet(ctx, version, qubePatience); err != nil {
			client.Wait(0)
			return nil, err
		}
		return client, nil
	}
}

// Local is the gateway and the vault in this process, for the profile that this
// process chose.
type Local struct {
	Profile config.Profile
	// Client names the caller in prompts, and Source is whom a refusal cools down.
	Client, Source string
	Log            audit.Log
	Say            func(format string, args ...any)

	gateway *gateway.Gateway
	serving *sync.WaitGroup
}

// ForCommand returns the services for a command, with the gateway's table
// checked. A known agent also gets the APIs whose keys are in our environment.
func (l Local) ForCommand(command string) (*Local, error) {
	preset, _ := agents.For(command)
	apis := map[string]config.API{}
	for _, name := range preset.APIs {
		if slices.ContainsFunc(gateway.KeyVariables(name), func(variable string) bool { return os.Getenv(variable) != "" }) {
			apis[name] = config.API{}
		}
	}
	maps.Copy(apis, l.Profile.Gateway.API)
	l.Profile.Gateway.API, l.serving = apis, &sync.WaitGroup{}
	var err error
	l.gateway, err = gateway.New(l.Profile, os.Getenv)
	return &l, err
}

// CheckEnv refuses a profile that would pass an API key into the guest.
func CheckEnv(profile config.Profile) error {
	for _, variable := range profile.Env {
		if slices.Contains(gateway.KeyVariables(""), string(variable)) {
			return profile.ErrorAt(failure.Hint(fmt.Errorf("env would give %s to the agent", variable),
				"take it out: the gateway adds the key, and the agent gets a placeholder"), "env")
		}
	}
	return nil
}

// Serve serves one call. The gateway's can be made once.
func (l Local) Serve(ctx context.Context, service string, conn io.ReadWriteCloser) {
	if l.serving != nil {
		l.serving.Add(1)
		defer l.serving.Done()
	}
	// The two cool down apart, so that saying no to a host does not stop a signature.
	asker := ask.Locally(service+l.Client+l.Source, l.Say)
	if service == gateway.Service {
		l.gateway.Client, l.gateway.Ask, l.gateway.Log = l.Client, asker, l.Log
		_ = l.gateway.Serve(ctx, conn) // the other side says what it lacks
		return
	}
	v := vault.Vault{Profile: l.Profile, Client: l.Client, Ask: asker, Log: l.Log}
	_ = v.ServeSign(ctx, conn)
}

// Wait returns when the calls, which have been hung up, are logged and their
// prompts withdrawn.
func (l *Local) Wait() {
	if l != nil {
		l.serving.Wait()
	}
}

// Dial is a Dialer.
func (l Local) Dial(ctx context.Context, service string, version int) (io.ReadWriteCloser, error) {
	if service == vault.SignService && len(l.Profile.Vault.Rules) == 0 && l.gateway != nil {
		return nil, ErrNotWanted
	}
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC|syscall.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), service)
	go l.Serve(ctx, service, os.NewFile(uintptr(pair[1]), service))
	return ours, qrexec.Greet(ours, service, version)
}
