// Package chatgpt keeps the gateway's own ChatGPT login, with the requests that Codex uses for
// its login. Each refresh token works only once, so the gateway never uses Codex's.
package chatgpt

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/internal/xdg"
)

const (
	// Issuer serves logins.
	Issuer = "https://auth.openai.com"
	// clientID is that of Codex. It is public.
	clientID = "app_EMoamEEZ73f0CkXaXp7hrann"

	requestTimeout = 30 * time.Second
	// margin is how long before its expiry a token is replaced.
	margin = 5 * time.Minute
	// maxAge is for a token that does not say when it expires.
	maxAge = 8 * 24 * time.Hour
	// minAge keeps a guest whose requests are all rejected from causing a refresh each time.
	minAge = time.Minute
)

// Login is the login at one issuer.
type Login struct {
	Issuer    string
	Transport http.RoundTripper
}

// Tokens is the content of the login's file, and also the issuer's answer.
type Tokens struct {
	Access    string    `json:"access_token"`
	Refresh   string    `json:"refresh_token"`
	Identity  string    `json:"id_token"`
	Refreshed time.Time `json:"refreshed"`
}

// claims are read without a check of the signature, because they come from the issuer itself.
type claims struct {
	Expires int64 `json:"exp"`
	Auth    struct {
		Account string `json:"chatgpt_account_id"`
	} `json:"https://api.openai.com/auth"`
}

func claimsOf(token string) (c claims) {
	if parts := strings.Split(token, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &c) // a token need not have claims
	}
	return c
}

// Account returns the ID of the account that is to pay.
func (t Tokens) Account() string {
	return cmp.Or(claimsOf(t.Identity).Auth.Account, claimsOf(t.Access).Auth.Account)
}

func (t Tokens) expiresSoon() bool {
	if expires := claimsOf(t.Access).Expires; expires > 0 {
		return time.Until(time.Unix(expires, 0)) < margin
	}
	return time.Since(t.Refreshed) > maxAge
}

// Path returns the login's file, which is in the state folder that no sandbox sees.
func (l Login) Path() string {
	return filepath.Join(xdg.State(), "logins", "chatgpt-"+url.PathEscape(strings.TrimPrefix(l.Issuer, "https://"))+".json")
}

func (l Login) lock() (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(l.Path()), 0o700); err != nil {
		return nil, err
	}
	return lock.Wait(filepath.Dir(l.Path()))
}

func (l Login) save(t Tokens) error {
	t.Refreshed = time.Now()
	data, _ := json.Marshal(t) //nolint:gosec // this file is where the tokens belong
	return fsutil.WriteAtomic(l.Path(), data)
}

// Get returns tokens that should work. It refreshes them if they are about to expire, or if the
// access token is the one in rejected. It takes no context, because a refresh that is
// abandoned would lose the login.
func (l Login) Get(rejected string) (t Tokens, err error) {
	const cure = "run qubicle login where the gateway runs"
	held, err := l.lock()
	if err != nil {
		return t, err
	}
	defer held.Close()
	data, err := os.ReadFile(l.Path())
	if err != nil || json.Unmarshal(data, &t) != nil || t.Access == "" {
		return t, errors.New("the gateway has no ChatGPT login; " + cure)
	}
	if !t.expiresSoon() && (t.Access != rejected || time.Since(t.Refreshed) < minAge) {
		return t, nil
	}
	// The answer may leave a token out, which then stays as it is.
	request := map[string]string{"client_id": clientID, "grant_type": "refresh_token", "refresh_token": t.Refresh}
	if _, err := l.post(context.Background(), "/oauth/token", request, &t); err != nil {
		return t, fmt.Errorf("cannot refresh the ChatGPT login: %w; if this goes on, %s", err, cure)
	}
	return t, l.save(t)
}

// post sends a form, or any other request as JSON. Its errors quote nothing of the answer.
func (l Login) post(ctx context.Context, path string, request, answer any) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	body, _ := json.Marshal(request) // it is a map of strings
	contentType := "application/json"
	if form, isForm := request.(url.Values); isForm {
		body, contentType = []byte(form.Encode()), "application/x-www-form-urlencoded"
	}
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, l.Issuer+path, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	r.Header.Set("Content-Type", contentType)
	response, err := l.Transport.RoundTrip(r)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return response.StatusCode, fmt.Errorf("%s answered with status %d", r.URL.Host, response.StatusCode)
	}
	if json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(answer) != nil {
		return response.StatusCode, fmt.Errorf("%s did not answer with the JSON that is due", r.URL.Host)
	}
	return response.StatusCode, nil
}
