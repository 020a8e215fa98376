package broker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/provider"
	"qubicle/vm-side/host/ask"
)

// checkExported says why an exported address of an API is not used. If the gateway would follow it
// to another machine, which is when address is set, it returns nil only if the user has agreed.
func (c Caller) checkExported(ctx context.Context, api, address string) error {
	r, table := provider.FindExported(api, os.Getenv), c.Profile.Gateway.API[api]
	if r.URLVariable != "" && table.Upstream == "" && table.HasOwnKey() {
		c.Person.Say("%s is ignored, because a stored key or login never follows it; to use that address, set upstream under [profile.%s.gateway.api.%s]",
			r.URLVariable, c.Profile.Name, api)
	}
	if address == "" {
		return nil
	}
	dir := filepath.Join(xdg.State(), "addresses")
	agreed := filepath.Join(dir, fmt.Sprintf("%s-%.16x", api, sha256.Sum256([]byte(address))))
	if fsutil.Exists(agreed) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	held, err := lock.Wait(dir) // so that the runs of a group ask once
	if err != nil {
		return err
	}
	defer held.Close()
	if fsutil.Exists(agreed) {
		return nil
	}
	refusal := ask.Address{KeyVariable: r.KeyVariable, URLVariable: r.URLVariable, URL: address}.Ask(ctx, c.Person)
	if err := c.Log.Decide("address", refusal, "api", api, "url", address); err != nil {
		return failure.WithStatus(failure.Refused, failure.Hint(
			fmt.Errorf("%s would send %s to %s, and you have not agreed to that: %w", r.URLVariable, r.KeyVariable, untrusted.Name(address), err),
			"if that address is yours, agree to it or set upstream under [profile.%s.gateway.api.%s]; if not, unset the variable", c.Profile.Name, api))
	}
	return fsutil.WriteAtomic(agreed, []byte(address+"\n"))
}
