package chatgpt

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"qubicle/vm-side/git/gittest"
)

func newLogin(t *testing.T, issuer http.HandlerFunc) Login {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	server := httptest.NewServer(issuer)
	t.Cleanup(server.Close)
	return Login{Issuer: server.URL, Transport: server.Client().Transport}
}

func token(claims string) string {
	return "h." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".s"
}

func TestGetRefreshesOnlyWhenDueAndOnlyOnce(t *testing.T) {
	expiring := func(in time.Duration) string { return token(fmt.Sprintf(`{"exp": %d}`, time.Now().Add(in).Unix())) }
	for _, c := range []struct {
		name, access, rejected string
		age                    time.Duration
		refreshes              int32
	}{
		{"valid", expiring(time.Hour), "", 2 * maxAge, 0},
		{"about to expire", expiring(time.Minute), "", 0, 1},
		{"old, with no expiry", "old", "", 2 * maxAge, 1},
		{"rejected", "old", "old", time.Hour, 1},
		{"rejected just after a refresh", "old", "old", 0, 0},
		{"another was rejected", "old", "older", time.Hour, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			var calls atomic.Int32
			l := newLogin(t, func(w http.ResponseWriter, _ *http.Request) {
				calls.Add(1)
				fmt.Fprint(w, `{"access_token": "new"}`)
			})
			data, err := json.Marshal(Tokens{Access: c.access, Refresh: "kept", Refreshed: time.Now().Add(-c.age)})
			gittest.Must(t, errors.Join(err, os.MkdirAll(filepath.Dir(l.Path()), 0o700), os.WriteFile(l.Path(), data, 0o600)))
			var getting sync.WaitGroup
			for range 4 {
				getting.Go(func() {
					if got, err := l.Get(c.rejected); err != nil || got.Refresh != "kept" || (got.Access == "new") != (c.refreshes == 1) {
						t.Errorf("got %+v and %v", got, err)
					}
				})
			}
			getting.Wait()
			if calls.Load() != c.refreshes {
				t.Errorf("got %d refreshes, want %d", calls.Load(), c.refreshes)
			}
		})
	}
}

func TestCreateStoresALoginThatAFailedRefreshKeeps(t *testing.T) {
	access := token(`{"exp": 1, "https://api.openai.com/auth": {"chatgpt_account_id": "payer"}}`)
	l := newLogin(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/deviceauth/usercode"):
			fmt.Fprint(w, `{"user_code": "ABCD"}`)
		case strings.HasSuffix(r.URL.Path, "/deviceauth/token"):
			fmt.Fprint(w, `{"authorization_code": "code", "code_verifier": "proof"}`)
		case r.FormValue("code") == "code" && r.FormValue("code_verifier") == "proof":
			fmt.Fprintf(w, `{"access_token": %q, "refresh_token": "secret"}`, access)
		default:
			http.Error(w, "secret is wrong", http.StatusUnauthorized)
		}
	})
	_, err := l.Get("")
	gittest.WantError(t, err, "has no ChatGPT login")
	var shown string
	gittest.Must(t, l.Create(t.Context(), func(_, code string) { shown = code }))
	_, err = l.Get("")
	gittest.WantError(t, err, "answered with status 401; if this goes on")
	data, err := os.ReadFile(l.Path())
	var stored Tokens
	gittest.Must(t, errors.Join(err, json.Unmarshal(data, &stored)))
	if shown != "ABCD" || stored.Refresh != "secret" || stored.Account() != "payer" {
		t.Errorf("showed %q and stored %+v", shown, stored)
	}
	info, err := os.Stat(l.Path())
	if err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the login is not private: %v, %v", info, err)
	}
}
