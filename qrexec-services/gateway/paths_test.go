package gateway

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"
)

// FuzzInterceptedPath checks that no way of decoding a forwarded path leads out of its rule.
func FuzzInterceptedPath(f *testing.F) {
	for _, target := range []string{"/a/b/c/", "/a/x/../b/%2e%2e/c", "/a/b/..%2f..%2fc", "/a/b/%252e%252e", "/a/b/..;/c", "//a//b/é"} {
		f.Add(target)
	}
	a := &api{intercepted: true}
	rule, err := a.parsePathRule("GET /a/b/**", false)
	if err != nil {
		f.Fatal(err)
	}
	a.paths = []pathRule{rule}
	f.Fuzz(func(t *testing.T, target string) {
		u, err := url.ParseRequestURI(target)
		if err != nil || !a.allows(http.MethodGet, parsePath(u)) {
			return
		}
		read := parsePath(u).String()
		for range 3 {
			if !strings.HasPrefix(path.Clean(read)+"/", "/a/b/") {
				t.Fatalf("a server may read it as %q", read)
			}
			read, _ = url.PathUnescape(read)
			read = strings.NewReplacer(`\`, "/", ";", "/").Replace(read)
		}
	})
}
