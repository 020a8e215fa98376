package links

import (
	"context"
	"io"
	"time"

	"qubicle/internal/config"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/qrexec"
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
		client, err := dial.Qube("@default", qrexec.Call{Service: service, Argument: profile})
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
