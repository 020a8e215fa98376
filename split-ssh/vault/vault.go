package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/configfile"
	"qubicle/internal/frame"
	"qubicle/internal/syntax"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/asker"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/offer"
	"qubicle/qrexec-services/qrexec"
	"qubicle/split-ssh/vaultconfig"
)

// Vault serves one call.
type Vault struct {
	Profile vaultconfig.Profile
	// Client names who is calling, for the prompt.
	Client string
	Ask    asker.Asker
	Log    audit.Log

	grants asker.Grants
}

// ServeAgent serves qubicle.SshAgent. Refusals are explained through notice.
func (v *Vault) ServeAgent(ctx context.Context, conn io.ReadWriteCloser, notice func(string)) error {
	v.Log = offer.RateLimited(v.Log.With("profile", v.Profile.Name))
	ctx, endCall := offer.Limit(ctx, conn, time.Duration(v.Profile.Vault.MaxCall))
	defer endCall()
	return v.serveAgent(ctx, conn, notice)
}

// ServeSign serves qubicle.Sign until the client disconnects.
func (v *Vault) ServeSign(ctx context.Context, conn io.ReadWriteCloser) error {
	v.Log = offer.RateLimited(v.Log.With("profile", v.Profile.Name))
	notices := make(chan string, 16)
	notice := func(text string) {
		select {
		case notices <- text:
		default: // the client is not listening
		}
	}
	return SignService.Serve(ctx, conn, time.Duration(v.Profile.Vault.MaxCall), v.offeredOrError, func(ctx context.Context, stream *mux.Stream) {
		defer stream.Close()
		switch untrustedKind, _ := mux.Kind(stream); untrustedKind {
		case StreamAgent:
			_ = v.serveAgent(ctx, stream, notice) // an error ends only this stream
		case StreamObject:
			v.serveObject(ctx, stream)
		case StreamNotices:
			sendNotices(ctx, stream, notices)
		default:
			_ = stream.Reset()
		}
	})
}

// sendNotices writes notices until the client has half-closed the stream and none is left.
func sendNotices(ctx context.Context, stream io.ReadWriter, notices <-chan string) {
	ctx, cancel := qrexec.UntilHangUp(ctx, stream)
	defer cancel()
	for ctx.Err() == nil || len(notices) > 0 {
		select {
		case text := <-notices:
			if frame.Write(stream, text) != nil {
				return
			}
		case <-ctx.Done():
		}
	}
}

// request is a parsed request for a signature.
type request struct {
	approve.Sign
	// hosts are all the names that the login's host is known by.
	hosts []string
	// requestedKey is the OpenPGP key that the client asked for. Key, which signs, may
	// be its subkey. The rules of requestedKey apply only if none of Key's own matches.
	requestedKey string
}

// authorize applies the first matching rule and records the decision. The caller may sign only if
// it returns nil.
func (v *Vault) authorize(ctx context.Context, r request) error {
	r.Client, r.Profile = v.Client, v.Profile.Name
	by, refusal := "rule", error(nil)
	switch rule, found := v.match(r); {
	case !found && r.Use == syntax.UseLogin:
		refusal = fmt.Errorf("no rule allows a login with %s at %s", r.Key, cmp.Or(r.Host, "a host that is not in the vault's known_hosts"))
	case !found:
		refusal = fmt.Errorf("no rule allows the use %q of %s", r.Use, r.Key)
	case rule.Action == configfile.Ask:
		by, refusal = v.grants.Ask(ctx, v.Ask, &r.Sign, r.Key, r.Use, r.HostKey, r.Namespace)
	case rule.Action != configfile.Allow:
		refusal = errors.New("a rule denies it")
	}
	return v.Log.Decide("sign", refusal, "use", r.Use, "key", r.Key, "by", by, "host", r.Host, "host_key", r.HostKey,
		"user", r.User, "namespace", r.Namespace, "object", r.Object, "author", r.Author, "subject", r.Subject)
}

func (v *Vault) match(r request) (vaultconfig.Rule, bool) {
	for _, rule := range v.Profile.Vault.Rules {
		if string(rule.Key) != r.Key || !slices.Contains(rule.Use, vaultconfig.Use(r.Use)) {
			continue
		}
		// A deny rule also matches a host with no known name, because it could be one of the denied hosts.
		if r.Use != syntax.UseLogin || rule.Host == nil || len(r.hosts) == 0 && rule.Action == configfile.Deny || slices.ContainsFunc(rule.Host, func(pattern vaultconfig.SSHHost) bool {
			return slices.ContainsFunc(r.hosts, func(host string) bool { return matchHost(string(pattern), host) })
		}) {
			return rule, true
		}
	}
	if r.requestedKey != "" {
		r.Key, r.requestedKey = r.requestedKey, ""
		return v.match(r)
	}
	return vaultconfig.Rule{}, false
}
