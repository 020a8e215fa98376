package gateway

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// maxErrorBody is how much of an error response is kept and searched for the key.
const maxErrorBody = 256 << 10

// The gateway removes these headers and parameters. With credentials of its own, a guest could
// upload the project to another account. The rest make a server use another method, path or parser.
var (
	credentialHeaders = []string{
		"Authorization", "Proxy-Authorization", "Cookie", "X-Api-Key", "Api-Key", "X-Goog-Api-Key", "X-Goog-User-Project",
		"Openai-Organization", "Openai-Project", "Chatgpt-Account-Id", "Private-Token", "Job-Token", "Sudo",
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
	maps.DeleteFunc(query, func(name string, _ []string) bool {
		return slices.Contains(credentialParameters, strings.ToLower(name))
	})
	target.RawQuery, target.RawPath = query.Encode(), a.upstream.EscapedPath()+x.path.String()
	if a.dropsVersion {
		target.RawPath = a.upstream.EscapedPath() + strings.TrimPrefix(x.path.String(), "/v1")
	}
	target.Path, _ = url.PathUnescape(target.RawPath) // it has just been escaped
	r.URL = &target
	for name := range r.Header { // some servers read _ as -
		if canonical := http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")); slices.Contains(credentialHeaders, canonical) || strings.EqualFold(canonical, a.header) {
			delete(r.Header, name)
		}
	}
	r.Header.Del("Accept-Encoding") // so that filterResponse sees the body uncompressed
}

// RoundTrip adds the credential, and sends the request.
func (x *exchange) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.WithContext(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { x.connected.Store(true) }}))
	a := x.api
	if a.login != nil {
		return x.sendWithLogin(r)
	}
	x.secrets = []string{a.basic, a.key}
	switch {
	case a.basic != "":
		r.Header.Set(a.header, "Basic "+a.basic)
	case a.key == "":
	case strings.EqualFold(a.header, "Authorization"):
		r.Header.Set(a.header, "Bearer "+a.key)
	default:
		r.Header.Set(a.header, a.key)
	}
	return x.send(r)
}

func (x *exchange) send(r *http.Request) (*http.Response, error) {
	if x.body != nil && r.Body != nil {
		// The reader drops each part that it has read, so a long reply does not keep the request in memory.
		r.Body = io.NopCloser(&net.Buffers{x.body})
	}
	return x.gateway.upstream.RoundTrip(r)
}

// sendWithLogin tries again, once, if the upstream rejects a token that could be refreshed.
func (x *exchange) sendWithLogin(r *http.Request) (reply *http.Response, err error) {
	for rejected := ""; ; {
		tokens, err := x.api.login.Get(rejected)
		if reply != nil && (err != nil || tokens.Access != rejected) {
			reply.Body.Close()
		}
		if err != nil {
			return nil, x.finalError(err)
		} else if tokens.Access == rejected {
			return reply, nil
		}
		r = r.Clone(r.Context())
		r.Header.Set("Authorization", "Bearer "+tokens.Access)
		r.Header.Set("Chatgpt-Account-Id", tokens.Account())
		x.secrets = append(x.secrets, tokens.Access)
		reply, err = x.send(r)
		if err != nil || reply.StatusCode != http.StatusUnauthorized || rejected != "" || x.body == nil && r.Body != nil {
			return reply, err
		}
		rejected = tokens.Access
	}
}

// filterResponse removes the credential. It refuses a redirect, except from an intercepted
// API, where the agent's own program follows it and the rules apply again.
func (x *exchange) filterResponse(r *http.Response) error {
	a := x.api
	switch {
	case a.isOpen:
		return nil
	case r.StatusCode/100 == 3 && r.StatusCode != http.StatusNotModified && (!a.intercepted || a.repo != nil):
		return errors.New("it answered with a redirect, and the gateway follows none")
	case r.StatusCode == http.StatusUnauthorized && a.repo != nil: // git would ask the agent for a password
		text := "the forge wants a login for " + a.upstream.String() + "; check key_file and user in its gateway.git table"
		return response{errors.New(text), http.StatusForbidden, "text/plain; charset=utf-8", []byte("qubicle: " + text + "\n")}
	}
	r.Header.Del("Set-Cookie")
	for _, values := range r.Header {
		for i := range values {
			values[i] = x.redact(values[i])
		}
	}
	if r.StatusCode >= http.StatusBadRequest {
		body, err := io.ReadAll(io.LimitReader(r.Body, maxErrorBody))
		r.Body.Close()
		body = []byte(x.redact(string(body)))
		r.Body, r.ContentLength, r.Trailer = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
		r.Header.Set("Content-Length", strconv.Itoa(len(body)))
		return err
	}
	if x.meter != nil {
		r.Body = observed{r.Body, func(data []byte, err error) {
			_, _ = x.meter.Write(data)
			if err == io.EOF {
				x.meter.End()
			}
		}}
	}
	if a.intercepted && a.key != "" {
		r.Body = observed{readCloser{&masker{from: r.Body, secrets: x.secrets}, r.Body}, func([]byte, error) { r.Trailer = nil }}
	}
	return nil
}

func (x *exchange) redact(text string) string {
	for _, secret := range x.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[key]")
		}
	}
	return text
}
