package gateway

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"qubicle/qrexec-services/registry"
)

// A model API gets only these headers and parameters, because any other might choose the account.
var (
	modelHeaders = []string{
		"Accept", "Content-Type", "Content-Encoding", "User-Agent",
		// The version and the features of the API.
		"Anthropic-Version", "Anthropic-Beta", "Openai-Beta",
		"X-Codex-Beta-Features", "X-Codex-Exclude", "X-Codex-Exclude-Stream-Fields", "X-Openai-Internal-Codex-Responses-Lite",
		// Which agent is calling.
		"X-App", "Originator", "X-Goog-Api-Client", "X-Openai-Subagent",
		// Which conversation this is, so that it finds its cached input.
		"X-Claude-Code-Session-Id", "Session-Id", "Thread-Id", "X-Session-Id", "X-Session-Affinity", "X-Client-Request-Id",
		"X-Codex-Turn-State", "X-Codex-Turn-Metadata", "X-Codex-Window-Id",
	}
	modelParameters = []string{
		"beta", "alt", "api-version", "client_version",
		"limit", "after_id", "before_id", "pageSize", "pageToken", // for the list of models
	}
)

// What another API needs is unknown, so it gets all but these. With credentials of its own, a guest could
// upload the project to another account. The rest make a server use another method, path or parser.
var (
	credentialHeaders = []string{
		"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Goog-User-Project",
		"Openai-Organization", "Openai-Project", "Chatgpt-Account-Id", "Anthropic-Workspace-Id", "Anthropic-User-Profile-Id",
		"Private-Token", "Job-Token", "Sudo",
		"X-Http-Method-Override", "X-Http-Method", "X-Method-Override", "X-Original-Url", "X-Rewrite-Url",
	}
	credentialParameters = []string{
		"key", "api_key", "api-key", "apikey", "access_token", "oauth_token", "bearer_token", "$key", "private_token", "job_token", "sudo",
		"$httpmethod", "_method", ".method", "$ct", "$httpheaders", "$req",
	}
)

// rewrite points the request at the fixed upstream, with no credentials of the guest's.
func (x *exchange) rewrite(r *http.Request) {
	a := x.api
	target := *a.upstream
	r.Host, r.Trailer = "", nil
	if a.isOpen {
		target.Path, target.RawPath, target.RawQuery = r.URL.Path, r.URL.RawPath, r.URL.RawQuery
		r.URL = &target
		return
	}
	query := r.URL.Query()
	maps.DeleteFunc(query, func(untrustedName string, _ []string) bool { return !a.forwardsParameter(untrustedName) })
	maps.DeleteFunc(r.Header, func(untrustedName string, _ []string) bool { return !a.forwardsHeader(untrustedName) })
	target.RawQuery, target.RawPath = query.Encode(), a.upstream.EscapedPath()+strings.TrimPrefix(x.path.String(), a.dropped)
	switch {
	case a.packages != nil:
		target.RawPath = requestPath{segments: slices.Concat(a.prefix(), x.path.segments), endsInSlash: x.path.endsInSlash}.String()
		r.Header = x.request.Header.Clone()
		if a.packages.kind == registry.PyPI { // S3 reads a plus as a space
			target.RawPath = strings.ReplaceAll(target.RawPath, "+", "%2B")
		}
	case a.repo != nil && a.repo.needsSuffix.Load():
		target.RawPath = a.upstream.EscapedPath() + ".git" + x.path.String()
	}
	target.Path, _ = url.PathUnescape(target.RawPath) // it has just been escaped
	r.URL = &target
}

func (a *api) forwardsParameter(untrustedName string) bool {
	if a.format != "" {
		return slices.Contains(modelParameters, untrustedName)
	}
	return !slices.Contains(credentialParameters, strings.ToLower(untrustedName))
}

func (a *api) forwardsHeader(untrustedName string) bool {
	name := http.CanonicalHeaderKey(strings.ReplaceAll(untrustedName, "_", "-")) // some servers read _ as -
	switch {
	case strings.EqualFold(name, a.header):
		return false
	case a.format != "":
		return slices.Contains(modelHeaders, name)
	case slices.Contains([]string{"Accept-Encoding", "Grpc-Accept-Encoding", "Sec-Websocket-Extensions"}, name), name == "Range" && (a.key != "" || a.hasCommand): // the mask must see the reply plain and whole
		return false
	}
	return !slices.Contains(credentialHeaders, name)
}
