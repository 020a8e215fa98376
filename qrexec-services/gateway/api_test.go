package gateway

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	"qubicle/internal/config"
)

// FuzzAPIRequest holds what goes upstream to the API's host, its paths, and no key of the guest's.
func FuzzAPIRequest(f *testing.F) {
	for _, target := range []string{"/v1/models/a?key=own", "http://other.example.com/v1/models/a", "/v1/models/..%2ffiles", "/v1/models/a?x=1;KEY=own"} {
		f.Add("GET " + target + " HTTP/1.1\r\nHost: other.example.com\r\nx_api_key: own\r\nCookie: own\r\n\r\n")
	}
	a, err := (&Gateway{}).newAPI("anthropic", config.API{Paths: []string{"/v1/models/*"}}, func(name string) string {
		return map[string]string{"ANTHROPIC_API_KEY": "ours"}[name]
	})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, wire string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(wire)))
		if err != nil || !a.allows(r.Method, a.asRead(parsePath(r.URL))) {
			return
		}
		(&exchange{api: a, path: a.asRead(parsePath(r.URL))}).rewrite(r)
		model, inside := strings.CutPrefix(r.URL.String(), "https://api.anthropic.com/v1/models/")
		model, _, _ = strings.Cut(model, "?")
		if !inside || model == ".." || strings.ContainsAny(model, "/%;#\\") || r.Host != "" || r.URL.Query().Has("key") {
			t.Errorf("it goes to %s, as %q", r.URL, r.Host)
		}
		for name, values := range r.Header {
			switch strings.ToLower(strings.ReplaceAll(name, "_", "-")) {
			case "authorization", "cookie", "x-api-key":
				t.Errorf("it carries %s: %q", name, values)
			}
		}
	})
}
