package gateway

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	"qubicle/internal/config"
)

// FuzzAPIRequest holds what goes upstream to the API's host, its paths and our key.
func FuzzAPIRequest(f *testing.F) {
	for _, target := range []string{"/v1/models/a?key=own", "http://other.example.com/v1/models/a", "/v1/models/..%2ffiles", "/v1/models/a?x=1;KEY=own"} {
		f.Add("GET " + target + " HTTP/1.1\r\nHost: other.example.com\r\nx_api_key: own\r\nCookie: own\r\n\r\n")
	}
	a, err := newAPI("anthropic", config.API{Paths: []string{"/v1/models/*"}}, func(string) string { return "ours" })
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, wire string) {
		r, err := http.ReadRequest(bufio.NewReader(strings.NewReader(wire)))
		if err != nil || !a.allows(r.Method, r.URL.Path) {
			return
		}
		a.rewrite(r)
		model, inside := strings.CutPrefix(r.URL.String(), "https://api.anthropic.com/v1/models/")
		model, _, _ = strings.Cut(model, "?")
		if !inside || model == ".." || strings.ContainsAny(model, "/%;#\\") || r.Host != "" || r.URL.Query().Has("key") {
			t.Errorf("it goes to %s, as %q", r.URL, r.Host)
		}
		for name, values := range r.Header {
			switch strings.ToLower(strings.ReplaceAll(name, "_", "-")) {
			case "authorization", "cookie", "x-api-key":
				if len(values) != 1 || values[0] != "ours" {
					t.Errorf("it carries %s: %q", name, values)
				}
			}
		}
	})
}
