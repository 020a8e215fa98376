package chatgpt

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"qubicle/internal/failure"
)

// codeLifetime is how long the issuer accepts a code.
const codeLifetime = 15 * time.Minute

// Create logs in with a code that the user enters in any browser, so that the gateway's qube
// needs none. It calls show with the page and the code.
func (l Login) Create(ctx context.Context, show func(page, untrustedCode string)) error {
	ctx, cancel := context.WithTimeoutCause(ctx, codeLifetime, errors.New("the code has expired; try again"))
	defer cancel()
	var device struct {
		ID       string      `json:"device_auth_id"`
		Code     string      `json:"user_code"`
		Interval json.Number `json:"interval"`
	}
	if _, err := l.post(ctx, "/api/accounts/deviceauth/usercode", map[string]string{"client_id": clientID}, &device); err != nil {
		return failure.Hint(fmt.Errorf("cannot start the login: %w", err), "check that logins by device code are allowed in ChatGPT's security settings")
	}
	show(l.Issuer+"/codex/device", device.Code)

	var grant struct {
		Code     string `json:"authorization_code"`
		Verifier string `json:"code_verifier"`
	}
	seconds, _ := device.Interval.Int64() // it may be missing
	for {
		status, err := l.post(ctx, "/api/accounts/deviceauth/token", map[string]string{"device_auth_id": device.ID, "user_code": device.Code}, &grant)
		if err == nil {
			break
		} else if status != http.StatusForbidden && status != http.StatusNotFound { // which mean "not yet"
			return cmp.Or(context.Cause(ctx), err)
		}
		select {
		case <-time.After(time.Duration(min(max(seconds, 1), 60)) * time.Second):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}

	var tokens Tokens
	_, err := l.post(ctx, "/oauth/token", url.Values{
		"grant_type": {"authorization_code"}, "client_id": {clientID}, "code": {grant.Code}, "code_verifier": {grant.Verifier},
		"redirect_uri": {l.Issuer + "/deviceauth/callback"},
	}, &tokens)
	if err != nil {
		return fmt.Errorf("cannot finish the login: %w", err)
	}
	held, err := l.lock()
	if err != nil {
		return err
	}
	defer held.Close()
	return l.save(tokens)
}
