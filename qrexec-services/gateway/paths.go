package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/provider"
)

var (
	// apiMethods are the only methods that the gateway forwards to an API that is not intercepted.
	apiMethods         = []string{http.MethodGet, http.MethodPost}
	interceptedMethods = []string{http.MethodGet, http.MethodPost, http.MethodHead, http.MethodPut, http.MethodPatch, http.MethodDelete}
)

// requestPath is the path of a request, without dot segments or empty ones. It is what the
// rules are matched against, and also what is forwarded.
type requestPath struct {
	// segments are decoded. One may hold a slash that was encoded.
	segments    []string
	endsInSlash bool
	// plain is the decoded path if it needed no normalising and has only the usual characters.
	plain string
	// err is set if servers differ in how they read the path.
	err error
}

func parsePath(untrustedURL *url.URL) (p requestPath) {
	if isPlain(untrustedURL.Path) {
		p.plain = untrustedURL.Path
	}
	for escaped := range strings.SplitSeq(untrustedURL.EscapedPath(), "/") {
		name, err := url.PathUnescape(escaped)
		p.endsInSlash = name == "" || name == "." || name == ".."
		switch {
		case name == "..":
			p.segments = p.segments[:max(0, len(p.segments)-1)]
		case p.endsInSlash:
		case err != nil || isAmbiguous(name):
			p.err = errors.New("servers differ in how they read such a path, so no rule can allow it")
			fallthrough
		default:
			p.segments = append(p.segments, name)
		}
	}
	return p
}

// isAmbiguous reports whether a server might decode a segment again, cut it short, or find a dot segment in it.
func isAmbiguous(segment string) bool {
	return strings.ContainsAny(segment, `\%;?#`) || untrusted.Line(segment) != segment || !norm.NFKC.IsNormalString(segment) ||
		slices.ContainsFunc(strings.Split(segment, "/"), func(part string) bool { return strings.Trim(part, ". ") == "" })
}

// isPlain reports whether every server would interpret untrustedPath as the same path.
func isPlain(untrustedPath string) bool {
	return strings.HasPrefix(untrustedPath, "/") && path.Clean(untrustedPath) == untrustedPath && (syntax.Alphanumeric + "/._-:@").Matches(untrustedPath)
}

// String returns the path as it is sent.
func (p requestPath) String() string {
	var b strings.Builder
	for _, name := range p.segments {
		b.WriteString("/" + url.PathEscape(name))
	}
	if p.endsInSlash || b.Len() == 0 {
		b.WriteString("/")
	}
	return b.String()
}

// pathRule is one entry of an API's paths.
type pathRule struct {
	methods  []string
	segments []string
	// exactVerb keeps a * from matching a colon, and so from matching a verb.
	exactVerb bool
}

// parsePathRule reads "METHOD /path", or "/path", which allows GET and POST.
func (a *api) parsePathRule(entry string, colonVerbs bool) (pathRule, error) {
	r, pattern := pathRule{methods: apiMethods}, entry
	if method, rest, _ := strings.Cut(entry, " "); slices.Contains(a.methods(), method) {
		r, pattern = pathRule{methods: []string{method}, exactVerb: colonVerbs}, rest
	}
	valid := isPlain(strings.ReplaceAll(pattern, "*", "x"))
	r.segments = strings.Split(pattern, "/")[1:]
	if u, err := url.Parse(pattern); a.intercepted && err == nil {
		parsed := parsePath(u)
		r.segments = parsed.segments
		valid = parsed.err == nil && u.Host == "" && strings.HasPrefix(pattern, "/") && !strings.ContainsAny(pattern, "?#[") && !strings.Contains(pattern+"/", "/../")
	}
	if !valid {
		return r, failure.Hint(fmt.Errorf("%q in paths could never match", entry),
			`write it like "POST /v1/chat/completions" or "GET /v1/models/*"; a path with no method allows both GET and POST, and other methods need intercept = true`)
	}
	return r, nil
}

func (a *api) methods() []string {
	if a.intercepted {
		return interceptedMethods
	}
	return apiMethods
}

// matchSegments takes "**" for any number of segments if deep is set. No wildcard matches an
// encoded slash, which one server takes for a name's part and another for a separator.
func matchSegments(patterns, untrustedSegments []string, deep bool) bool {
	// matched[i] is set if the patterns so far match the first i segments.
	matched := make([]bool, len(untrustedSegments)+1)
	matched[0] = true
	for _, pattern := range patterns {
		next := make([]bool, len(matched))
		crosses := deep && pattern == "**"
		next[0] = crosses && matched[0]
		for i, name := range untrustedSegments {
			if crosses {
				next[i+1] = matched[i+1] || next[i] && !strings.Contains(name, "/")
			} else if matched[i] {
				next[i+1], _ = path.Match(pattern, name) // parsePathRule accepts no malformed pattern
			}
		}
		matched = next
	}
	return matched[len(untrustedSegments)]
}

// asRead returns p as the API's rules and its upstream get it.
func (a *api) asRead(p requestPath) requestPath {
	if a.intercepted {
		return p
	}
	if p.plain == "" {
		return requestPath{err: errors.New("the gateway forwards only paths with no dot segments or special characters")}
	}
	return requestPath{segments: strings.Split(p.plain, "/")[1:]}
}

func (a *api) allows(untrustedMethod string, p requestPath) bool {
	if a.packages != nil {
		_, isInstalling := a.installs(untrustedMethod, p)
		return isInstalling
	}
	verbs := func(segments []string) int { return strings.Count(strings.Join(segments, "/"), ":") }
	return p.err == nil && slices.ContainsFunc(a.paths, func(r pathRule) bool {
		return slices.Contains(r.methods, untrustedMethod) && (!r.exactVerb || verbs(r.segments) == verbs(p.segments)) &&
			matchSegments(r.segments, p.segments, a.intercepted)
	})
}

// refusal explains why a request is not allowed, and how to allow it if that is possible.
func (a *api) refusal(untrustedMethod string, p requestPath) error {
	call := approve.Claim(untrustedMethod + " " + p.String())
	err := fmt.Errorf("that method and path are not among the model calls of the API %s", a.Name)
	if a.intercepted {
		err = fmt.Errorf("no rule allows %s on %s", call, a.upstream.Host)
	}
	repository, _, isGit := strings.Cut(p.String(), "/info/refs")
	switch {
	case p.err != nil:
		return failure.Hint(err, "%v", p.err)
	case !slices.Contains(a.methods(), untrustedMethod):
		return failure.Hint(err, "the gateway forwards only %s", strings.Join(a.methods(), " and "))
	case a.intercepted && isGit:
		return failure.Hint(err, "to allow it, add a gateway.git table to the profile, with repo = %q", approve.Claim(a.upstream.String()+repository))
	case a.Name == "" || a.pulls != nil:
		return failure.Hint(err, "to allow it, add a gateway.api table to the profile, with upstream = %q, intercept = true and paths = [%q]", a.upstream, call)
	case provider.Presets[a.Name].Paths == nil:
		return failure.Hint(err, "to allow it, add %q to paths in %s", call, a.table())
	}
	return failure.Hint(err, "to allow it, list %q in paths in %s; that list replaces the built-in one", call, a.table())
}
