package broker

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/untrusted"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/gateway"
	"qubicle/vm-side/host/ask"
)

// confirm returns nil if the user has agreed to an exported address, now or earlier.
func (c Caller) confirm(ctx context.Context, r gateway.Redirection) error {
	dir := filepath.Join(xdg.State(), "addresses")
	agreed := filepath.Join(dir, fmt.Sprintf("%s-%.16x", r.API, sha256.Sum256([]byte(r.URL))))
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
	refusal := ask.Address{KeyVariable: r.KeyVariable, URLVariable: r.URLVariable, URL: r.URL}.Ask(ctx, c.Say)
	if err := c.Log.Decide("address", refusal, "api", r.API, "url", r.URL); err != nil {
		return failure.WithStatus(failure.Refused, failure.Hint(
			fmt.Errorf("%s would send %s to %s, and you have not agreed to that: %w", r.URLVariable, r.KeyVariable, untrusted.Name(r.URL), err),
			"if that address is yours, agree to it or set upstream under [profile.%s.gateway.api.%s]; if not, unset the variable", c.Profile.Name, r.API))
	}
	return fsutil.WriteAtomic(agreed, []byte(r.URL+"\n"))
}

// sayUnfollowed explains why model calls do not go to an address that is exported.
func (c Caller) sayUnfollowed(e gateway.Exported, settings config.API) {
	if e.URLVariable != "" && settings.Upstream == "" && (settings.KeyFile != "" || settings.Login != "") {
		c.Say("%s is ignored, because a stored key or login never follows it; to use that address, set upstream under [profile.%s.gateway.api.%s]",
			e.URLVariable, c.Profile.Name, e.API)
	}
}
