package harness

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
)

// Issuer stands in for ChatGPT's login service.
type Issuer struct {
	// Generation counts the tokens that were issued. The first is about to expire. Those up to Revoked are rejected.
	Generation, Revoked atomic.Int64
}

func accessToken(generation int64) string {
	claims := fmt.Sprintf(`{"exp": %d, "https://api.openai.com/auth": {"chatgpt_account_id": "account"}}`, (generation-1)<<40+1)
	return APIKey + "." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".signature"
}

// WithChatGPT configures the API openai to use a login, and serves model behind it. The user has not logged in yet.
func (w *World) WithChatGPT(model http.HandlerFunc) *Issuer {
	issuer, routes := &Issuer{}, http.NewServeMux()
	routes.HandleFunc("POST /api/accounts/deviceauth/usercode", func(out http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(out, `{"device_auth_id": "device", "user_code": "ABCD", "interval": "1"}`)
	})
	var polled atomic.Bool
	routes.HandleFunc("POST /api/accounts/deviceauth/token", func(out http.ResponseWriter, _ *http.Request) {
		if !polled.Swap(true) {
			out.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(out, `{"authorization_code": "code", "code_verifier": "verifier"}`)
	})
	routes.HandleFunc("POST /oauth/token", func(out http.ResponseWriter, r *http.Request) {
		var used int64
		if r.PostFormValue("code")+r.PostFormValue("code_verifier") != "codeverifier" {
			var refresh map[string]string
			_ = json.NewDecoder(r.Body).Decode(&refresh)
			used, _ = strconv.ParseInt(refresh["refresh_token"], 10, 64)
		}
		if !issuer.Generation.CompareAndSwap(used, used+1) {
			http.Error(out, "refresh_token_reused", http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(out, `{"access_token": %q, "refresh_token": "%d"}`, accessToken(used+1), used+1)
	})
	routes.HandleFunc("/codex/", func(out http.ResponseWriter, r *http.Request) {
		if now := issuer.Generation.Load(); r.Header.Get("Authorization") != "Bearer "+accessToken(now) || now <= issuer.Revoked.Load() {
			http.Error(out, "rejected "+r.Header.Get("Authorization"), http.StatusUnauthorized)
			return
		}
		model(out, r)
	})
	server := httptest.NewServer(routes)
	w.T.Cleanup(server.Close)
	w.ConfigureGateway(fmt.Sprintf("unlisted = \"deny\"\napi.openai = { login = \"chatgpt\", login_url = %q, upstream = \"%s/codex\" }\n", server.URL, server.URL))
	return issuer
}
