package gateway

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
)

// apiMethods are the only methods that the gateway forwards to an API.
var apiMethods = []string{http.MethodGet, http.MethodPost}

// pathRule is one entry of an API's paths.
type pathRule struct {
	methods []string
	pattern string
	// exactVerb keeps a * from matching a colon, and so from matching a verb.
	exactVerb bool
}

// parsePathRule reads "GET /path", "POST /path", or "/path", which allows both methods.
func parsePathRule(entry string, colonVerbs bool) (pathRule, error) {
	r := pathRule{methods: apiMethods, pattern: entry}
	method, pattern, _ := strings.Cut(entry, " ")
	if slices.Contains(apiMethods, method) {
		r = pathRule{methods: []string{method}, pattern: pattern, exactVerb: colonVerbs}
	}
	if !plainPath(strings.ReplaceAll(r.pattern, "*", "x")) {
		return r, failure.Hint(fmt.Errorf("%q in paths could never match", entry),
			`write it like "POST /v1/chat/completions" or "GET /v1/models/*"; a path with no method allows both GET and POST`)
	}
	return r, nil
}

func (r pathRule) matches(untrustedMethod, untrustedPath string) bool {
	if r.exactVerb && strings.Count(untrustedPath, ":") != strings.Count(r.pattern, ":") {
		return false
	}
	matched, _ := path.Match(r.pattern, untrustedPath) // parsePathRule accepts no malformed pattern
	return matched && slices.Contains(r.methods, untrustedMethod)
}

// plainPath reports whether every server would interpret untrustedPath as the same path.
func plainPath(untrustedPath string) bool {
	return strings.HasPrefix(untrustedPath, "/") && path.Clean(untrustedPath) == untrustedPath && (syntax.Alphanumeric + "/._-:@").Matches(untrustedPath)
}

func (a *api) allows(untrustedMethod, untrustedPath string) bool {
	return plainPath(untrustedPath) && slices.ContainsFunc(a.paths, func(r pathRule) bool { return r.matches(untrustedMethod, untrustedPath) })
}

// refusal explains why a request is not allowed, and how to allow it if that is possible.
func (a *api) refusal(untrustedMethod, untrustedPath string) error {
	err := fmt.Errorf("that method and path are not among the model calls of the API %s", a.Name)
	if !slices.Contains(apiMethods, untrustedMethod) || !plainPath(untrustedPath) {
		return failure.Hint(err, "the gateway forwards only GET and POST, on paths with no dot segments or special characters")
	}
	return failure.Hint(err, `to allow it, list "%s %s" in paths in the profile's gateway.api.%s table; that list replaces the built-in one`,
		untrustedMethod, untrustedPath, a.Name)
}
